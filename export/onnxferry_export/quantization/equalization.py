"""Cross-layer equalization: rescale the channels between layers, so that each uses more of its tensor's 256 levels.

The layers that write a channel are scaled down as much as those that read it are scaled up, so the result is exact.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Pixels
from onnxferry_export.graph.editing import Array, attribute, clean_up, image_shape, name_of
from onnxferry_export.graph.layers import Layer, layers
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.quantization.smoothing import smoothing_divisor

# These commute with a positive scale of each channel.
_SCALE_PASSES = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Add")


@dataclass
class _Channels:
    """Tensors that must be scaled alike, such as a residual stream, and the layers around them."""

    values: list[ir.Value] = field(default_factory=list)
    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)


def equalize(model: ir.Model, images: Pixels) -> ir.Model:
    found = {layer.node: layer for layer in layers(model)}
    groups: list[_Channels] = []
    for layer in found.values():
        is_new = all(layer.node is not writer.node for group in groups for writer in group.writers)
        if is_new and (group := _channels_of(layer, found)):
            groups.append(group)
    peaks = _peaks(model, groups, images)
    weights, biases = ({node: getattr(layer, part) for node, layer in found.items()} for part in ("weight", "bias"))
    for group, peak in zip(groups, peaks, strict=True):
        dense = [weights[layer.node] for layer in group.readers if layer.is_dense]
        divisor = smoothing_divisor(peak, dense)
        for node in (layer.node for layer in group.writers):
            weights[node], biases[node] = (weights[node].T / divisor).T, biases[node] / divisor
        for layer in group.readers:
            axis = 1 if layer.is_dense else 0
            weights[layer.node] = np.moveaxis(np.moveaxis(weights[layer.node], axis, -1) * divisor, -1, axis)
    for node, layer in found.items():
        if weights[node] is not layer.weight:
            layer.rebuild(model, weights[node], biases[node])
    return clean_up(model)


def _channels_of(first: Layer, found: dict[ir.Node, Layer]) -> _Channels | None:
    """None if anything that a scale does not pass through touches them."""
    group, channels, pending = _Channels(), len(first.weight), [first.node.outputs[0]]
    while pending:
        if (value := pending.pop()) in group.values:
            continue
        maker = value.producer()
        if maker is None or value.is_graph_output() or (image_shape(value) or (0,))[0] != channels:
            return None
        group.values.append(value)
        if maker in found:
            group.writers.append(found[maker])
        for node in [*value.consumers(), *[maker] * (maker not in found)]:
            if node in found and (
                found[node].is_dense or attribute(node, "group") == len(found[node].weight) == channels
            ):
                group.readers.append(found[node])
            elif node.op_type in _SCALE_PASSES and len(node.outputs) == 1:
                pending += [*filter(None, node.inputs), node.outputs[0]]
            elif node.op_type in ("Flatten", "Reshape"):
                pending += [*filter(None, node.inputs[:1]), node.outputs[0]]
            else:
                return None
    return group


def _peaks(model: ir.Model, groups: list[_Channels], images: Pixels) -> list[Array]:
    """Each channel's largest magnitude. What a ReLU is about to cut off does not count."""
    names = [
        [name_of(value) for value in group.values if any(user.op_type != "Relu" for user in value.consumers())]
        for group in groups
    ]
    peaks: list[Array] = [np.zeros(1)] * len(groups)
    for tensors in intermediate_tensors(model, [name for own in names for name in own], images) if groups else ():
        for index, own in enumerate(names):
            for tensor in map(tensors.__getitem__, own):
                peaks[index] = np.maximum(peaks[index], np.abs(tensor).max(axis=(0, *range(2, tensor.ndim))))
    return peaks
