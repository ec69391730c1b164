"""Give an int8 first convolution four pixels at a time.

The fast int8 kernels want input channels in fours, and an image has one or three. So a row of pixels is
viewed as a quarter as many, each with four times the channels, and a banded kernel yields the output
columns of each group at once. Both views are free, and the result is exact.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import TO_NCHW, TO_NHWC, GraphEditor, attribute, consumer, image_shape
from onnxferry_export.graph.layers import as_layer
from onnxferry_export.quantization.raw_pixels import raw_pixel_readers

_GROUP = 4


def widen_stem(model: ir.Model) -> bool:
    """Needs `read_raw_pixels` first. Leaves alone a stem whose width or stride does not divide evenly."""
    readers, image = raw_pixel_readers(model), model.graph.inputs[0]
    stem = as_layer(consumer(readers[0].outputs[0], "Conv")) if readers else None
    pixels, features = image_shape(image), image_shape(stem.node.outputs[0]) if stem else None
    if stem is None or pixels is None or features is None or stem.weight.shape[1] % _GROUP == 0:
        return False
    (height, width, channels), (outputs, out_height, out_width) = pixels, features
    (row_stride, stride), pads = attribute(stem.node, "strides"), attribute(stem.node, "pads")
    if pads is None or attribute(stem.node, "dilations") != [1, 1] or _GROUP % stride or width % _GROUP:
        return False
    columns = _GROUP // stride
    kernel_height, kernel_width = stem.weight.shape[2:]
    left = -(-pads[1] // _GROUP)
    offset = left * _GROUP - pads[1]
    taps = -(-(offset + (columns - 1) * stride + kernel_width) // _GROUP)
    right = out_width // columns + taps - 1 - left - width // _GROUP
    if out_width % columns or right < 0:
        return False

    banded = np.zeros((columns, outputs, kernel_height, taps * _GROUP, channels))
    for column in range(columns):
        start = offset + column * stride
        banded[column, :, :, start : start + kernel_width] = stem.weight.transpose(TO_NHWC)
    weight = banded.reshape(columns * outputs, kernel_height, taps, _GROUP * channels).transpose(TO_NCHW)

    # The activation stays next to the convolution, where the quantizer absorbs it.
    activation = consumer(stem.node.outputs[0], "Relu")
    last = stem.node if activation is None else activation
    edit = GraphEditor(model, last)
    grouped = edit.op("Reshape", image, np.array([-1, height, width // _GROUP, _GROUP * channels]))
    value = edit.op(
        "DequantizeLinear", edit.op("Transpose", grouped, perm=TO_NCHW), *filter(None, readers[0].inputs[1:])
    )
    value = edit.op(
        "Conv",
        value,
        weight,
        np.tile(stem.bias, columns),
        kernel_shape=[kernel_height, taps],
        strides=[row_stride, 1],
        pads=[pads[0], left, pads[2], right],
        dilations=[1, 1],
        group=1,
    )
    value = edit.op("Transpose", value if activation is None else edit.op("Relu", value), perm=TO_NHWC)
    value = edit.op("Reshape", value, np.array([-1, out_height, out_width, outputs]))
    edit.replace(last, edit.op("Transpose", value, perm=TO_NCHW))
    return True
