"""Fold a constant scale or shift of each channel into the layer that follows it.

A scale always folds. A shift stays in front of a padded convolution, because the padding is not shifted.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import Array, constant, data_input, producer
from onnxferry_export.graph.layers import Layer, layers


def fold_normalisation(model: ir.Model) -> bool:
    changed = False
    for layer in layers(model):
        step = producer(data_input(layer.node), "Mul", "Div", "Add", "Sub")
        if step is None or not layer.is_dense or (layer.is_padded and step.op_type in ("Add", "Sub")):
            continue
        values, source = per_channel(constant(step.inputs[1]), layer), data_input(step)
        # If the constant widens its operand, the layer cannot read that operand directly.
        if values is None or source.shape is None or source.shape != step.outputs[0].shape:
            continue
        if step.op_type in ("Add", "Sub"):
            fold_affine(model, layer, source, np.ones_like(values), values if step.op_type == "Add" else -values)
        elif values.all():
            fold_affine(model, layer, source, values if step.op_type == "Mul" else 1 / values, np.zeros_like(values))
        else:
            continue
        changed = True
    return changed


def per_channel(values: Array | None, layer: Layer) -> Array | None:
    """One value for each of the layer's input channels, if `values` varies along no other axis."""
    if values is None or values.ndim > layer.weight.ndim:
        return None
    shape = (1,) * (layer.weight.ndim - values.ndim) + values.shape
    return np.resize(values.astype(float), layer.weight.shape[1]) if values.size == shape[1] else None


def fold_affine(model: ir.Model, layer: Layer, source: ir.Value, scale: Array, shift: Array) -> None:
    """Make `layer`, which read `source * scale + shift`, read `source`."""
    by_channel = layer.weight.reshape(*layer.weight.shape[:2], -1)
    weight = (by_channel * scale[:, None]).reshape(layer.weight.shape)
    layer.rebuild(model, weight, layer.bias + by_channel.sum(axis=2) @ shift, source)
