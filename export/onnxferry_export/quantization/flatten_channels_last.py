"""Flatten in channels-last order before a linear layer, and reorder its weights to match.

int8 convolutions run channels-last, so the transpose added here cancels the one that would undo that.
"""

import math

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import TO_NHWC, GraphEditor, data_input, image_shape, producer
from onnxferry_export.graph.layers import layers


def flatten_channels_last(model: ir.Model) -> bool:
    changed = False
    for layer in layers(model):
        flatten = None if layer.is_conv else producer(data_input(layer.node), "Reshape", "Flatten")
        if flatten is None or producer(data_input(flatten), "Transpose") is not None:
            continue
        shape = image_shape(data_input(flatten)) or ()
        if len(shape) != 3 or math.prod(shape) != layer.weight.shape[1] or shape[1:] == (1, 1):
            continue
        edit = GraphEditor(model, layer.node)
        turned = edit.op("Transpose", data_input(flatten), perm=TO_NHWC)
        flat = edit.op("Reshape", turned, np.array([-1, math.prod(shape)]))
        weight = layer.weight.reshape(-1, *shape).transpose(TO_NHWC).reshape(layer.weight.shape)
        layer.rebuild(model, weight, layer.bias, flat)
        changed = True
    return changed
