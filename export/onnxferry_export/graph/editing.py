"""Small tools for reading and editing ONNX graphs."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes import common as passes

from onnxferry_export.errors import quietly

OPSET = 17
IR_VERSION = 8
ORT_DOMAIN = "com.microsoft"
"""ONNX Runtime's own operators, which only a file for the CPU may use."""
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]

Array = NDArray[Any]


def nodes(model: ir.Model, *op_types: str) -> list[ir.Node]:
    return [node for node in model.graph if node.op_type in op_types and node.domain == ""]


def data_input(node: ir.Node) -> ir.Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def name_of(item: ir.Value | ir.Node) -> str:
    assert item.name is not None
    return item.name


def constant(value: ir.Value | None) -> Array | None:
    tensor = ir.convenience.get_const_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy()


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of `op_types` and nothing else needs `value`."""
    node = value.producer() if value is not None and is_private(value) else None
    return node if node is not None and node.op_type in op_types and node.domain == "" else None


def consumer(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that uses `value`, if it is one of `op_types`."""
    node = value.consumers()[0] if is_private(value) else None
    return node if node is not None and node.op_type in op_types and node.domain == "" else None


def is_private(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    if name not in node.attributes:
        return default
    value = node.attributes[name].value
    return list(value) if isinstance(value, tuple) else value


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute(node, name) for name in node.attributes}


def set_attributes(node: ir.Node, **values: Any) -> None:
    for converted in ir.convenience.convert_attributes(values):
        node.attributes[converted.name] = converted


def image_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """The dimensions after the batch's, if all are known."""
    if value is None or value.shape is None or not all(isinstance(size, int) for size in value.shape[1:]):
        return None
    return tuple(int(size) for size in value.shape[1:])  # type: ignore[arg-type]


class GraphEditor:
    """Adds nodes in front of `anchor`, or at the graph's end. Arrays among their inputs become weights."""

    def __init__(self, model: ir.Model, anchor: ir.Node | None = None) -> None:
        self._graph = model.graph
        self._anchor = anchor
        taken = {*self._graph.initializers, *(value.name for node in self._graph for value in node.outputs)}
        self._names: Iterator[str] = (name for number in count() if (name := f"t{number}") not in taken)

    def weight(self, array: Array) -> ir.Value:
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        tensor = ir.tensor(array.copy(), name=next(self._names))
        value = ir.Value(
            name=tensor.name, shape=ir.Shape(array.shape), type=ir.TensorType(tensor.dtype), const_value=tensor
        )
        self._graph.register_initializer(value)
        return value

    def op(self, op_type: str, *inputs: ir.Value | Array | None, domain: str = "", **attributes: Any) -> ir.Value:
        if domain:
            self._graph.opset_imports[domain] = 1
        values = [given if given is None or isinstance(given, ir.Value) else self.weight(given) for given in inputs]
        name = next(self._names)
        node = ir.node(op_type, values, attributes, domain=domain, name=f"{op_type}_{name}")
        node.outputs[0].name = name
        if self._anchor is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._anchor, node)
        return node.outputs[0]

    def reshape(self, value: ir.Value, sizes: Sequence[int]) -> ir.Value:
        return self.op("Reshape", value, np.array(sizes, np.int64))

    def replace(self, node: ir.Node, value: ir.Value) -> None:
        """Remove `node`, and give its users `value` under the old name."""
        old = node.outputs[0]
        old.replace_all_uses_with(value, replace_graph_outputs=True)
        self._graph.remove(node, safe=True)
        value.name, value.shape, value.type = old.name, old.shape, old.type


def clean_up(model: ir.Model) -> ir.Model:
    """Drop what is unused, and work out the shapes of what is new."""
    passes.RemoveUnusedNodesPass()(model)
    passes.NameFixPass()(model)
    with quietly():
        passes.ShapeInferencePass(strict_mode=False)(model)
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto: onnx.ModelProto = ir.to_proto(model)
    proto.ir_version = IR_VERSION
    return proto


def to_bytes(model: ir.Model) -> bytes:
    return to_proto(model).SerializeToString()
