"""Fold a scale of each channel into the token layer in front of it."""

import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, consumer, data_input
from onnxferry_export.graph.token_layers import channel_operand, token_layers


def fold_layer_scale(model: ir.Model) -> bool:
    changed = False
    for layer in token_layers(model):
        product = consumer(layer.last.outputs[0], "Mul")
        scale = channel_operand(product, len(layer.weight))
        if product is not None and scale is not None:
            edit = GraphEditor(model, product)
            weight, bias = layer.weight * scale[:, None], layer.bias * scale
            edit.replace(product, layer.add_copy(edit, data_input(layer.node), weight, bias))
            changed = True
    return changed
