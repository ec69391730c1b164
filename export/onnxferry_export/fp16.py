"""The half-precision file, for GPUs."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

from onnxferry.arrays import Pixels
from onnxferry_export.errors import LeftOutError, quietly
from onnxferry_export.graph import constant, name_of, tidy, to_proto
from onnxferry_export.running import extremes

_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM = 4  # For images that excite the model more than any that we have.


def fp16_candidates(model: ir.Model, images: Pixels) -> Iterator[tuple[ir.Model, str]]:
    # The CPU runs an fp16 graph in fp32, so the gate would not see what overflows on a GPU.
    peaks = {name: float(np.abs(seen).max()) for name, seen in extremes(model, images).items()}
    for name, weight in model.graph.initializers.items():
        if weight.dtype == ir.DataType.FLOAT and (values := constant(weight)) is not None:
            peaks[name] = float(np.abs(values).max(initial=0))
    too_large = {name for name, peak in peaks.items() if not peak * _HEADROOM < _LARGEST}
    in_float = [
        name_of(node)
        for node in model.graph
        if any(value is not None and value.name in too_large for value in (*node.inputs, *node.outputs))
    ]
    if 2 * len(in_float) > len(model.graph):
        raise LeftOutError(f"its values reach {max(peaks.values()):,.0f}, and fp16 ends at {_LARGEST:,.0f}")
    with quietly():
        proto = convert_float_to_float16(
            to_proto(model), keep_io_types=True, op_block_list=DEFAULT_OP_BLOCK_LIST, node_block_list=in_float
        )
    half = ir.from_proto(proto)
    half.graph.sort()
    _skip_round_trips(half)
    yield tidy(half), f"{len(in_float)} node(s) left in fp32, where fp16 would overflow" if in_float else ""


def _skip_round_trips(model: ir.Model) -> None:
    """Between two fp32 nodes the converter casts down and up again, which is the very overflow to avoid."""
    for node in list(model.graph):
        down = node.inputs[0].producer() if node.op_type == "Cast" and node.inputs[0] is not None else None
        source = down.inputs[0] if down is not None and down.op_type == "Cast" else None
        if source is not None and source.dtype == ir.DataType.FLOAT == node.attributes["to"].value:
            if node.outputs[0].is_graph_output():
                node.replace_input_with(0, source)
            else:
                node.outputs[0].replace_all_uses_with(source)
