"""Let an int8 first convolution read the uint8 image as it is, with no cast and no quantization.

The image is already a quantized tensor, with a scale of 1. Its zero point has to be one whole number, so
a mean in front of a padded convolution is rounded, and the rest goes into the bias. That is exact
except where the kernel overlaps the padding.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import TO_NCHW, GraphEditor, attribute, constant, data_input, nodes
from onnxferry_export.graph.layers import find_stem
from onnxferry_export.rewrites.fold_normalisation import fold_affine, per_channel


def read_raw_pixels(model: ir.Model) -> bool:
    """Before quantizing: feed the stem from a DequantizeLinear of the image."""
    stem = find_stem(model)
    if stem is None:
        return False
    shift = data_input(stem.node).producer()
    is_shifted = shift is not None and shift.op_type == "Sub"
    mean = per_channel(constant(shift.inputs[1]) if shift is not None and is_shifted else np.zeros(1), stem)
    if mean is None:
        return False
    zero_point = np.array(mean.mean().round().clip(0, 255), np.uint8)
    edit = GraphEditor(model, stem.node)
    pixels = edit.op("Transpose", model.graph.inputs[0], perm=TO_NCHW)
    source = edit.op("DequantizeLinear", pixels, np.array(1.0), zero_point)
    fold_affine(model, stem, source, np.ones_like(mean), zero_point - mean)
    return True


def raw_pixel_readers(model: ir.Model) -> list[ir.Node]:
    """The nodes that `read_raw_pixels` added."""
    return [
        node
        for node in nodes(model, "DequantizeLinear")
        if (source := data_input(node).producer()) is not None
        and source.op_type == "Transpose"
        and attribute(source, "perm") == TO_NCHW
    ]


def requantize_pixels(model: ir.Model) -> None:
    """After quantizing: a pair that changes nothing. ONNX Runtime drops it; without it, OpenVINO's stem is float."""
    for reader in raw_pixel_readers(model):
        edit, (pixels, *scaling) = GraphEditor(model, reader), filter(None, reader.inputs)
        reader.replace_input_with(0, edit.op("QuantizeLinear", edit.op("DequantizeLinear", pixels, *scaling), *scaling))
