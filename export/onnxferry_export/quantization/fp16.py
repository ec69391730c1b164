"""The half-precision file, for GPUs.

ONNX Runtime's converter casts down and up again between two nodes that it is told to leave in fp32,
which is the very overflow that they are there to avoid. So the casts are placed here.
"""

from collections.abc import Collection, Iterator

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.arrays import Pixels
from onnxferry_export.errors import LeftOutError
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import OPSET, GraphEditor, clean_up, constant, nodes, set_attributes
from onnxferry_export.graph.running import activation_ranges

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM = 4  # For images that excite the model more than any that we have.


def fp16_candidates(model: ir.Model, images: Pixels) -> Iterator[BuiltGraph]:
    # The CPU runs an fp16 graph in fp32, so the gate would not see what overflows on a GPU.
    peaks = {name: float(np.abs(seen).max()) for name, seen in activation_ranges(model, images).items()}
    for name, weight in model.graph.initializers.items():
        if weight.dtype == FLOAT and (values := constant(weight)) is not None:
            peaks[name] = float(np.abs(values).max(initial=0))
    too_large = {name for name, peak in peaks.items() if not peak * _HEADROOM < _LARGEST}
    half = model.clone()
    in_float = {
        node for node in half.graph if any(each and each.name in too_large for each in (*node.inputs, *node.outputs))
    }
    in_float |= set(nodes(half, "ReduceL2"))  # Its sum of squares overflows long before its result does.
    if 2 * len(in_float) > len(half.graph):
        raise LeftOutError(f"its values reach {max(peaks.values()):,.0f}, and fp16 ends at {_LARGEST:,.0f}")
    _halve(half, in_float)
    yield BuiltGraph(
        clean_up(half), f"{len(in_float)} node(s) left in fp32, where fp16 could overflow" * bool(in_float)
    )


def _halve(model: ir.Model, in_float: Collection[ir.Node]) -> None:
    converted: dict[tuple[ir.Value, ir.DataType], ir.Value] = {}
    for node in list(model.graph):
        is_half = node not in in_float and (node.op_type == "Cast" or _takes_half(node, 0))
        for position, value in enumerate(node.inputs):
            wanted = HALF if is_half and _takes_half(node, position) else FLOAT
            if value is None or value.dtype not in (FLOAT, HALF) or value.dtype == wanted:
                continue
            if (value, wanted) not in converted:
                edit, weight = GraphEditor(model, node), constant(value)
                converted[value, wanted] = (
                    edit.op("Cast", value, to=wanted) if weight is None else edit.weight(weight.astype(wanted.numpy()))
                )
            node.replace_input_with(position, converted[value, wanted])
        if is_half and node.outputs[0].dtype == FLOAT and node.op_type == "Cast":
            set_attributes(node, to=HALF)
        for output in node.outputs:
            if is_half and output.dtype == FLOAT:
                output.type = ir.TensorType(HALF)
    logits = model.graph.outputs[0]
    if logits.dtype == HALF:
        logits.name = "half_logits"
        model.graph.outputs[0] = widened = GraphEditor(model).op("Cast", logits, to=FLOAT)
        widened.name, widened.shape, widened.type = "logits", logits.shape, ir.TensorType(FLOAT)


def _takes_half(node: ir.Node, position: int) -> bool:
    inputs = onnx.defs.get_schema(node.op_type, OPSET).inputs
    position = 1 if node.op_type == "Where" and position == 0 else position  # Its first input is the condition.
    return bool(inputs) and "tensor(float16)" in inputs[min(position, len(inputs) - 1)].types
