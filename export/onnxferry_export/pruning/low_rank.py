"""Split a layer into a narrow one and a pointwise one, keeping only its outputs' main components.

Trained layers tend to use far fewer directions than they have channels. This is lossy, so it is tried
only behind the accuracy gate.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import Array, GraphEditor, data_input
from onnxferry_export.graph.layers import Layer


@dataclass(frozen=True)
class Components:
    """The principal components of a layer's output channels, largest first."""

    mean: Array
    variances: Array
    directions: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Components":
        variances, directions = np.linalg.eigh(covariance)
        return cls(mean, variances[::-1].clip(min=0), directions[:, ::-1])


def low_rank(model: ir.Model, layer: Layer, components: Components, rank: int) -> None:
    basis = components.directions[:, :rank]
    # The narrow layer's outputs share one int8 scale, so the weak components are lifted towards the strong.
    gain = (components.variances[:rank] / max(components.variances[0], 1e-30)).clip(min=1e-6) ** -0.25
    project, restore = (basis * gain).T, basis / gain
    edit = GraphEditor(model, layer.node)
    weight, bias = np.tensordot(project, layer.weight, 1), project @ (layer.bias - components.mean)
    narrow = layer.add_copy(edit, data_input(layer.node), weight, bias)
    if layer.is_conv:
        pointwise: dict[str, Any] = {
            "kernel_shape": [1, 1],
            "strides": [1, 1],
            "pads": [0] * 4,
            "dilations": [1, 1],
            "group": 1,
        }
        edit.replace(layer.node, edit.op("Conv", narrow, restore[..., None, None], components.mean, **pointwise))
    else:
        edit.replace(layer.node, edit.op("Gemm", narrow, restore, components.mean, transB=1))
