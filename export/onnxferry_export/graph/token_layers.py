"""A linear layer that is applied to every token, as most of a transformer's are: a MatMul, and the Add of its bias."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import Array, GraphEditor, constant, consumer, data_input, nodes
from onnxferry_export.graph.layers import Layer


@dataclass(frozen=True)
class TokenLayer(Layer):
    """Its weight is a float32 view of the graph's own, since a copy of them all would be large."""

    last: ir.Node
    """The Add, or the MatMul if there is no bias."""

    def add_copy(self, edit: GraphEditor, source: ir.Value, weight: Array, bias: Array) -> ir.Value:
        return edit.op("Add", edit.op("MatMul", source, weight.T), bias)


def token_layers(model: ir.Model) -> list[TokenLayer]:
    found = []
    for node in nodes(model, "MatMul"):
        weight, shape = constant(node.inputs[1]), data_input(node).shape
        if weight is None or weight.dtype != np.float32 or weight.ndim != 2 or shape is None or len(shape) < 3:
            continue
        add = consumer(node.outputs[0], "Add")
        bias = channel_operand(add, weight.shape[1])
        if add is None or bias is None:
            add, bias = node, np.zeros(weight.shape[1])
        found.append(TokenLayer(node, weight.T, bias, add))
    return found


def channel_operand(node: ir.Node | None, channels: int) -> Array | None:
    """The constant input of `node`, if it has one value for each place along the last axis."""
    for values in map(constant, node.inputs if node else ()):
        if values is not None and values.shape == (channels,):
            return values.astype(float)
    return None
