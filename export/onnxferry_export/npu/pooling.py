"""Global pooling as a depthwise convolution. The result is exact.

The NPU gives a pooling's output the scale of its input. Means are far below peaks, so they would get few levels.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, data_input, image_shape, nodes

_LARGEST_KERNEL = 7  # ConvNeXt's, which AMD's examples run.


def pooling_as_convolution(model: ir.Model) -> bool:
    for node in nodes(model, "GlobalAveragePool"):
        channels, *sides = image_shape(data_input(node)) or (0,)
        if len(sides) == 2 and max(sides) <= _LARGEST_KERNEL:
            edit, weight = GraphEditor(model, node), np.full((channels, 1, *sides), 1 / np.prod(sides))
            edit.replace(node, edit.op("Conv", data_input(node), weight, np.zeros(channels), group=channels))
            return True
    return False
