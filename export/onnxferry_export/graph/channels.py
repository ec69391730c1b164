"""Follow a layer's output channels through a graph, to the layers that write and read them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from onnxferry_export.graph.editing import image_shape
from onnxferry_export.graph.layers import Layer, layers

Passes = Callable[[ir.Node], Sequence[ir.Value | None]]
"""The inputs of a node whose channels go on to its output. If there are none, the channels cannot be changed."""


@dataclass
class Channels:
    """Tensors whose channels must change alike, such as a residual stream, and the layers around them."""

    values: list[ir.Value] = field(default_factory=list)
    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)


def channel_groups(model: ir.Model, passes: Passes, through_depthwise: bool = False) -> list[Channels]:
    found = {layer.node: layer for layer in layers(model)}
    groups: list[Channels] = []
    for layer in found.values():
        is_new = all(layer.node is not writer.node for group in groups for writer in group.writers)
        if is_new and (group := _channels_of(layer, found, passes, through_depthwise)):
            groups.append(group)
    return groups


def _channels_of(
    first: Layer, found: Mapping[ir.Node, Layer], passes: Passes, through_depthwise: bool
) -> Channels | None:
    """None if anything that they do not pass through touches them."""
    group, count, pending = Channels(), len(first.weight), [first.node.outputs[0]]
    while pending:
        if (value := pending.pop()) in group.values:
            continue
        maker = value.producer()
        if maker is None or value.is_graph_output() or (image_shape(value) or (0,))[0] != count:
            return None
        group.values.append(value)
        for node in [maker, *value.consumers()]:
            if layer := found.get(node):
                if not (layer.is_dense or layer.is_depthwise or (node is maker and not through_depthwise)):
                    return None
                (group.writers if node is maker else group.readers).append(layer)
                pending += [*filter(None, node.inputs[:1]), *node.outputs] * (through_depthwise and layer.is_depthwise)
            elif len(node.outputs) == 1 and (inputs := passes(node)) and (node is maker or value in inputs):
                pending += [*filter(None, inputs), *node.outputs]
            else:
                return None
    return group
