"""Collapse linear layers with nothing between them into one, where that is less work.

A 1x1 convolution after another convolution counts too. A bottleneck stays, since it is the cheaper form.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, attribute, data_input, producer
from onnxferry_export.graph.layers import Layer, as_layer, layers


def collapse_linear(model: ir.Model) -> bool:
    # From the end, where the layers are narrowest, so that each product stays small.
    for last in reversed(layers(model)):
        chain = [last]
        while _is_pointwise(chain[0]) and (earlier := _layer_before(chain[0])):
            chain.insert(0, earlier)
            first = chain[0]
            if len(last.weight) * first.weight[0].size <= sum(layer.weight.size for layer in chain):
                _collapse(model, chain)
                return True
    return False


def _layer_before(layer: Layer) -> Layer | None:
    earlier = as_layer(producer(data_input(layer.node), "Conv", "Gemm", "MatMul"))
    return earlier if earlier and earlier.is_dense and earlier.is_conv == layer.is_conv else None


def _is_pointwise(layer: Layer) -> bool:
    unit_steps = all(size == 1 for size in (*layer.weight.shape[2:], *attribute(layer.node, "strides", ())))
    return unit_steps and layer.is_dense and not layer.is_padded


def _collapse(model: ir.Model, chain: list[Layer]) -> None:
    first, last = chain[0], chain[-1]
    weight, bias = last.weight.reshape(len(last.weight), -1), last.bias
    for layer in reversed(chain[:-1]):
        weight, bias = (
            np.tensordot(weight.reshape(len(weight), -1), layer.weight, 1),
            bias + weight.reshape(len(weight), -1) @ layer.bias,
        )
    edit = GraphEditor(model, last.node)
    edit.replace(last.node, first.add_copy(edit, data_input(first.node), weight, bias))
