"""Bring a graph to opset 17, which AMD's NPU compiler and DirectML need.

ONNX's own converter raises old graphs well, but cannot lower several operators that classifiers use.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnxferry.errors import first_line
from onnxferry_export.errors import ExportError
from onnxferry_export.graph.editing import OPSET, GraphEditor, attribute, constant, data_input, set_attributes


def to_opset_17(model: ir.Model) -> ir.Model:
    passes.InlinePass()(model)
    current = model.opset_imports.get("", OPSET)
    if current < OPSET:
        try:
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OPSET))
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            raise ExportError(f"Opset {current} cannot be raised to {OPSET}: {first_line(error)}.") from error
    for node in list(ir.traversal.RecursiveGraphIterator(model.graph)):
        if node.domain not in ("", "ai.onnx"):
            raise ExportError(f"The operator {node.domain}.{node.op_type} is not standard ONNX.")
        if current > OPSET:
            _lower(model, node, current)
        node.version = None
    model.opset_imports.clear()
    model.opset_imports[""] = OPSET
    return model


def _lower(model: ir.Model, node: ir.Node, current: int) -> None:
    if node.op_type in _EXPANSIONS:
        edit = GraphEditor(model, node)
        edit.replace(node, _EXPANSIONS[node.op_type](edit, node, data_input(node)))
        return
    if not onnx.defs.has(node.op_type, OPSET):
        raise ExportError(f"The operator {node.op_type} does not exist in opset {OPSET}.")
    new, old = onnx.defs.get_schema(node.op_type, current), onnx.defs.get_schema(node.op_type, OPSET)
    if "axes" in old.attributes and len(node.inputs) > 1 and (axes := constant(node.inputs[1])) is not None:
        node.resize_inputs(1)
        if axes.size:
            set_attributes(node, axes=axes.reshape(-1).tolist())
    if node.op_type == "Split":
        _spell_out_split(model, node)
    for name in [name for name in node.attributes if name not in old.attributes]:
        default = new.attributes[name].default_value
        value = attribute(node, name)
        if not default.name or onnx.helper.get_attribute_value(default) not in (value, str(value).encode()):
            raise ExportError(f"The operator {node.op_type} with {name}={value} does not exist in opset {OPSET}.")
        del node.attributes[name]
    if any(value is not None for value in node.inputs[old.max_input :]):
        raise ExportError(f"The operator {node.op_type} takes fewer inputs in opset {OPSET}.")


def _spell_out_split(model: ir.Model, node: ir.Node) -> None:
    shape, parts = data_input(node).shape, attribute(node, "num_outputs")
    length = shape[attribute(node, "axis", 0)] if shape else None
    if parts and isinstance(length, int):
        sizes = np.diff(np.minimum(np.arange(parts + 1) * math.ceil(length / parts), length))
        del node.attributes["num_outputs"]
        node.resize_inputs(2)
        node.replace_input_with(1, GraphEditor(model, node).weight(sizes))


def _gelu(edit: GraphEditor, node: ir.Node, x: ir.Value) -> ir.Value:
    if attribute(node, "approximate", "none") == "tanh":
        cubic = edit.op("Add", x, edit.op("Mul", edit.op("Pow", x, np.array(3.0)), np.array(0.044715)))
        curve = edit.op("Tanh", edit.op("Mul", cubic, np.array(math.sqrt(2 / math.pi))))
    else:
        curve = edit.op("Erf", edit.op("Div", x, np.array(math.sqrt(2))))
    return edit.op("Mul", edit.op("Mul", x, edit.op("Add", curve, np.array(1.0))), np.array(0.5))


def _mish(edit: GraphEditor, node: ir.Node, x: ir.Value) -> ir.Value:
    return edit.op("Mul", x, edit.op("Tanh", edit.op("Softplus", x)))


_EXPANSIONS: dict[str, Callable[[GraphEditor, ir.Node, ir.Value], ir.Value]] = {"Gelu": _gelu, "Mish": _mish}
