"""Bring an ONNX classifier from elsewhere into the form that a captured module has."""

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry_export.conversion.interface import forget_shapes
from onnxferry_export.graph.editing import TO_NHWC, GraphEditor, clean_up, constant, nodes, set_attributes
from onnxferry_export.graph.opset import to_opset_17


def import_onnx(plain: PlainOnnx, preprocessing: Preprocessing, outputs: int) -> ir.Model:
    """The graph, taking float [batch, C, H, W] and giving float [batch, outputs]."""
    model = to_opset_17(ir.from_proto(onnx.load_from_string(plain.content)))
    graph = model.graph
    old_input = next(value for value in graph.inputs if value.name == plain.input_name)
    old_output = graph.outputs[0]
    is_float_matrix = (
        old_output.dtype == ir.DataType.FLOAT and old_output.shape is not None and len(old_output.shape) == 2
    )
    if plain.batch is not None:
        _free_reshapes(model, plain.batch)
    forget_shapes(model)
    _rename_all(model)

    value = images = ir.val("imported_input", ir.DataType.FLOAT, ["batch", preprocessing.channels, *preprocessing.size])
    edit = GraphEditor(model, graph[0])
    if plain.layout == "NHWC":
        value = edit.op("Transpose", value, perm=TO_NHWC)
    elif plain.layout == "NHW":
        value = edit.reshape(value, [-1, *preprocessing.size])
    if plain.dtype != "float32":
        value = edit.op("Round", value) if plain.dtype == "uint8" else value
        value = edit.op("Cast", value, to=ir.DataType.from_numpy(np.dtype(plain.dtype)))
    old_input.replace_all_uses_with(value)
    graph.inputs[:] = [images]  # Old files also list their weights as inputs.
    if not is_float_matrix:
        edit = GraphEditor(model)
        graph.outputs[0] = edit.op(
            "Reshape", edit.op("Cast", old_output, to=ir.DataType.FLOAT), np.array([-1, outputs])
        )
    return clean_up(model)


def _rename_all(model: ir.Model) -> None:
    """Some converters build names from the paths of source files, and our files get handed on."""
    for number, node in enumerate(ir.traversal.RecursiveGraphIterator(model.graph)):
        node.name = f"{node.op_type}_{number}"
        for position, value in enumerate(node.outputs):
            value.name = value.name and f"{node.name}_output_{position}"
    for number, value in enumerate(list(model.graph.initializers.values())):
        value.name = f"imported_weight_{number}"


def _free_reshapes(model: ir.Model, batch: int) -> None:
    """A fixed batch size is baked into each Reshape. The parity gate shows whether this found them all."""
    for node in nodes(model, "Reshape"):
        shape = constant(node.inputs[1])
        if shape is not None and shape[:1].tolist() == [batch] and constant(node.inputs[0]) is None:
            first = 0 if -1 in shape[1:] else -1
            node.replace_input_with(1, GraphEditor(model, node).weight(np.array([first, *shape[1:]], np.int64)))
            set_attributes(node, allowzero=0)
