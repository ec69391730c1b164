"""Cross-layer equalization: rescale the channels between layers, so that each uses more of its tensor's 256 levels.

The layers that write a channel are scaled down as much as those that read it are scaled up, so the result is exact.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.channels import Channels, channel_groups
from onnxferry_export.graph.editing import Array, clean_up, name_of
from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.quantization.gates import is_gate, shut_below
from onnxferry_export.quantization.smoothing import smoothing_divisor

# These commute with a positive scale of each channel.
_SCALE_PASSES = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Flatten", "Reshape")
_LEAST_SHARE = 0.01
_ROUNDS_FOR_WEIGHTS = 8
_DEPTH_SHARES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16)
"""How far a range may reach below zero, for its reach above. The NPU's are symmetric."""


def equalize(model: ir.Model, images: Array, per_tensor_weights: bool = False) -> ir.Model:
    """With `per_tensor_weights`, a layer's channels share one scale too, so its weights are evened out as well."""
    found, groups = {layer.node: layer for layer in layers(model)}, channel_groups(model, _passes)
    peaks = _peaks(model, groups, images, (1,) if per_tensor_weights else _DEPTH_SHARES)
    weights, biases = ({node: getattr(layer, part) for node, layer in found.items()} for part in ("weight", "bias"))
    for index, group in [*enumerate(groups)] * (_ROUNDS_FOR_WEIGHTS if per_tensor_weights else 1):
        if per_tensor_weights:
            divisor = _per_tensor_divisor(peaks[index], group, weights)
        else:
            divisor = smoothing_divisor(peaks[index], [weights[each.node] for each in group.readers if each.is_dense])
        peaks[index] = peaks[index] / divisor
        for node in (layer.node for layer in group.writers):
            weights[node], biases[node] = (weights[node].T / divisor).T, biases[node] / divisor
        for layer in group.readers:
            axis = 1 if layer.is_dense else 0
            weights[layer.node] = np.moveaxis(np.moveaxis(weights[layer.node], axis, -1) * divisor, -1, axis)
    for node, layer in found.items():
        if weights[node] is not layer.weight:
            layer.rebuild(model, weights[node], biases[node])
    return clean_up(model)


def _per_tensor_divisor(peak: Array, group: Channels, weights: dict[ir.Node, Array]) -> Array:
    """Evens out how much of its tensors' ranges a channel uses where it is written, and where it is read."""

    def shares(tensors: list[Array]) -> Array:
        reaches = [np.abs(each).reshape(len(each), -1).max(axis=1) for each in tensors]
        return np.asarray(np.max([each / (each.max() + 1e-30) for each in reaches], axis=0).clip(min=_LEAST_SHARE))

    written = shares([peak, *(weights[layer.node] for layer in group.writers)])
    read = [weights[layer.node].swapaxes(0, int(layer.is_dense)) for layer in group.readers]
    divisor = np.sqrt(written / shares(read)) if read else written
    return np.asarray(divisor / np.median(divisor))


def _passes(node: ir.Node) -> Sequence[ir.Value | None]:
    if node.op_type == "Mul":
        gated = [value for value in node.inputs if not is_gate(value)]
        return gated if len(gated) == 1 else ()
    return node.inputs if node.op_type == "Add" else node.inputs[: node.op_type in _SCALE_PASSES]


def _peaks(model: ir.Model, groups: list[Channels], images: Array, depth_shares: Sequence[float]) -> list[Array]:
    """How far each channel reaches. What a ReLU or a gate is about to cut off does not count."""
    watched = {
        name_of(value): (index, shut_below(value))
        for index, group in enumerate(groups)
        for value in group.values
        if any(user.op_type != "Relu" for user in value.consumers())
    }
    heights: list[Array] = [np.zeros(1)] * len(groups)
    depths = heights.copy()
    for tensors in intermediate_tensors(model, list(watched), images) if groups else ():
        for name, (index, lowest) in watched.items():
            tensor, axes = tensors[name], (0, *range(2, tensors[name].ndim))
            heights[index] = np.maximum(heights[index], tensor.max(axis=axes))
            depths[index] = np.maximum(depths[index], -tensor.min(axis=axes).clip(min=lowest))
    return [_best_reach(height, depth, depth_shares) for height, depth in zip(heights, depths, strict=True)]


def _best_reach(height: Array, depth: Array, depth_shares: Sequence[float]) -> Array:
    """The channels share a zero point too. This is each one's top, for the one that leaves the finest steps."""
    tops = {share: np.maximum(height, depth / share) for share in depth_shares}
    return np.asarray(tops[min(tops, key=lambda share: np.log((1 + share) * tops[share] + 1e-12).sum())])
