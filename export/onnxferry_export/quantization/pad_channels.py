"""Round the channels of a depthwise convolution up to a multiple of 16. The result is exact.

With any other number, ONNX Runtime uses an int8 kernel that is about three times as slow.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.channels import channel_groups
from onnxferry_export.graph.editing import set_attributes

_MULTIPLE = 16
_OF_ONE_TENSOR = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "MaxPool", "AveragePool", "GlobalAveragePool")


def pad_channels(model: ir.Model) -> bool:
    for group in channel_groups(model, _passes, through_depthwise=True):
        count = len(group.writers[0].weight)
        extra = -count % _MULTIPLE
        if not extra or not any(layer.is_depthwise for layer in group.writers):
            continue
        # Copies, since channels of zeros would have no scale.
        rows, writers = np.arange(count + extra) % count, [layer.node for layer in group.writers]
        dense_readers = [layer.node for layer in group.readers if layer.is_dense]
        for value in group.values:
            value.shape = None
        for node, layer in {layer.node: layer for layer in group.writers + group.readers}.items():
            weight, bias = (layer.weight[rows], layer.bias[rows]) if node in writers else (layer.weight, layer.bias)
            if node in dense_readers:
                weight = np.concatenate([weight, np.zeros_like(weight[:, rows[count:]])], axis=1)
            elif layer.is_depthwise:
                set_attributes(node, group=len(rows))
            layer.rebuild(model, weight, bias)
        return True
    return False


def _passes(node: ir.Node) -> Sequence[ir.Value | None]:
    return node.inputs if node.op_type in ("Add", "Mul") else node.inputs[: node.op_type in _OF_ONE_TENSOR]
