"""Drop the channels between two layers that the others best stand in for, and refit the second layer.

A dead channel costs nothing to drop, and one that is nearly a sum of others very little. The order is that of
the Optimal Brain Surgeon, a channel at a time. This is lossy, so it is tried only behind the accuracy gate.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats, Indices
from onnxferry_export.graph.editing import Array, GraphEditor, consumer, data_input, image_shape
from onnxferry_export.graph.layers import Layer, as_layer, layers

_CHANNEL_BY_CHANNEL = (
    *("Relu", "LeakyRelu", "Clip", "HardSwish", "Sigmoid", "Tanh"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Flatten", "Reshape"),
)
_LEAST_RIDGE, _RIDGE_FOR_FEW_SAMPLES = 1e-4, 0.3


@dataclass(frozen=True)
class LayerPair:
    """Two layers, with nothing between them that mixes channels or reads them too."""

    first: Layer
    between: list[ir.Node]
    second: Layer


@dataclass(frozen=True)
class ChannelSelection:
    kept: Indices
    weight: Array
    """The second layer's, as [outputs, kept channels x positions]."""
    bias: Array


def layer_pairs(model: ir.Model) -> list[LayerPair]:
    found = []
    for first in layers(model):
        value, between = first.node.outputs[0], []
        while (node := consumer(value, *_CHANNEL_BY_CHANNEL)) is not None and _keeps_channels_apart(node):
            between.append(node)
            value = node.outputs[0]
        second = as_layer(consumer(value, "Conv", "Gemm", "MatMul"))
        if second and first.is_dense and second.is_dense:
            found.append(LayerPair(first, between, second))
    return found


def channel_selections(pair: LayerPair, patches: Floats, widths: Collection[int]) -> dict[int, ChannelSelection]:
    """The best way to keep each number of channels, given samples of what the second layer reads."""
    channels, rows = len(pair.first.weight), patches.reshape(len(patches), -1)
    mean = rows.mean(axis=0, dtype=float)
    centred = rows - mean.astype(np.float32)
    covariance = (centred.T @ centred).astype(float) / len(rows)
    ridge = (_LEAST_RIDGE + _RIDGE_FOR_FEW_SAMPLES * len(mean) / len(rows)) * covariance.diagonal().mean() + 1e-12
    inverse = np.linalg.inv(covariance + ridge * np.eye(len(mean)))
    weight = pair.second.weight.reshape(len(pair.second.weight), -1).copy()
    at_mean = weight @ mean + pair.second.bias
    columns, kept, found = np.arange(len(mean)).reshape(channels, -1), np.arange(channels), {}
    for width in sorted(widths, reverse=True):
        while len(kept) > width:
            own = columns[kept]
            parts = weight[:, own].transpose(1, 2, 0)
            sensitivity = (parts * np.linalg.solve(inverse[own[:, :, None], own[:, None]], parts)).sum(axis=(1, 2))
            # Several at once where there are many, since each step rewrites the whole inverse.
            going = np.argsort(sensitivity)[: min(len(kept) - width, math.ceil(len(mean) / 512))]
            gone = own[going].ravel()
            stand_ins = np.linalg.solve(inverse[np.ix_(gone, gone)], inverse[gone])
            weight -= weight[:, gone] @ stand_ins
            inverse -= inverse[:, gone] @ stand_ins
            kept = np.delete(kept, going)
        left = columns[kept].ravel()
        found[width] = ChannelSelection(kept, weight[:, left], at_mean - weight[:, left] @ mean[left])
    return found


def drop_channels(model: ir.Model, pair: LayerPair, selection: ChannelSelection) -> None:
    """In a chain of pairs, go from the input on: a selection is for all of its second layer's outputs."""
    first, second, kept = pair.first, pair.second, selection.kept
    first.rebuild(model, first.weight[kept], first.bias[kept]).shape = None
    for node in pair.between:
        node.outputs[0].shape = None
        if node.op_type == "Reshape":  # It has the old size written in it.
            edit = GraphEditor(model, node)
            edit.replace(node, edit.op("Flatten", data_input(node)))
    second.rebuild(model, selection.weight.reshape(len(second.weight), -1, *second.weight.shape[2:]), selection.bias)


def _keeps_channels_apart(node: ir.Node) -> bool:
    before = image_shape(data_input(node))
    is_flattening = before is not None and image_shape(node.outputs[0]) == (math.prod(before),)
    return len(node.outputs) == 1 and (is_flattening or node.op_type not in ("Flatten", "Reshape"))
