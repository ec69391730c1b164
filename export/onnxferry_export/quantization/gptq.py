"""Round a layer's weights to the quantizer's levels, letting each later weight make up for the error so far.

This is GPTQ's method, on blocks of inputs. With 7 bits, plain rounding is most of a deep model's int8 error.
"""

import numpy as np

from onnxferry.arrays import Floats
from onnxferry_export.graph.editing import Array, attribute
from onnxferry_export.graph.layers import Layer

LEVELS = 64
"""On each side of zero."""

_WIDEST_BLOCK = 160
_DAMPING = 0.01


def gptq_round(layer: Layer, patches: Floats) -> tuple[Array, Array]:
    """The new weight and bias, given samples of what the layer reads."""
    groups, flat = attribute(layer.node, "group", 1), layer.weight.reshape(len(layer.weight), -1)
    width = next(size for size in range(min(_WIDEST_BLOCK, flat.shape[1]), 0, -1) if flat.shape[1] % size == 0)
    step = np.abs(flat).max(axis=1, keepdims=True) / LEVELS + 1e-30
    # From here on: [groups, blocks, inputs of a block, outputs or samples].
    levels = (flat / step).reshape(groups, len(flat) // groups, -1, width).transpose(0, 2, 3, 1).copy()
    mean = patches.mean(axis=0)
    samples = (patches - mean).reshape(len(patches), groups, -1, width).transpose(1, 2, 3, 0).copy()
    covariance = (samples @ samples.swapaxes(-1, -2)).astype(float)
    damping = (_DAMPING + width / len(patches)) * np.einsum("...ii", covariance) / width + 1e-9
    spread = np.linalg.cholesky(np.linalg.inv(covariance + damping[..., None, None] * np.eye(width)))
    # The quantizer takes its step from the largest weight, so that one must not move.
    largest = np.where(np.abs(levels) > LEVELS - 1e-6, levels.round(), 0)
    errors = np.zeros_like(levels)
    for at in range(width):
        wanted = levels[:, :, at] - (spread[:, :, at, None, :at] @ errors[:, :, :at])[:, :, 0]
        levels[:, :, at] = np.where(largest[:, :, at], largest[:, :, at], wanted.round().clip(-LEVELS, LEVELS))
        errors[:, :, at] = (wanted - levels[:, :, at]) / spread[:, :, at, at, None]
    rounded = levels.transpose(0, 3, 1, 2).reshape(flat.shape) * step
    shift = (flat - rounded).reshape(groups, -1, flat.shape[1]) @ mean.reshape(groups, -1, 1)
    return rounded.reshape(layer.weight.shape).astype(np.float32), layer.bias + shift.ravel()
