"""Samples of what a layer reads: the rows that its weights are multiplied by."""

import math
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats, Pixels
from onnxferry_export.graph.editing import attribute, data_input, name_of
from onnxferry_export.graph.layers import Layer, layers
from onnxferry_export.graph.running import intermediate_tensors


def can_be_sampled(layer: Layer) -> bool:
    return not layer.is_conv or attribute(layer.node, "pads") is not None


def sample_patches(model: ir.Model, counts: Mapping[str, int], images: Pixels) -> dict[str, Floats]:
    """For each layer's key, up to about that many [patches, input channels, kernel positions]."""
    chosen = [layer for layer in layers(model) if layer.key in counts]
    names = sorted({name_of(data_input(layer.node)) for layer in chosen})
    parts: dict[str, list[Floats]] = {layer.key: [] for layer in chosen}
    random = np.random.default_rng(0)
    for tensors in intermediate_tensors(model, names, images) if chosen else ():
        for layer in chosen:
            tensor = tensors[name_of(data_input(layer.node))]
            count = math.ceil(counts[layer.key] * len(tensor) / len(images))
            parts[layer.key].append(_windows(layer, tensor, count, random) if layer.is_conv else tensor[..., None])
    return {key: np.concatenate(parts.pop(key)) for key in list(parts)}


def _windows(layer: Layer, tensor: Floats, count: int, random: np.random.Generator) -> Floats:
    top, left, bottom, right = attribute(layer.node, "pads")
    (down, across), gaps = attribute(layer.node, "strides"), attribute(layer.node, "dilations")
    spans = [(side - 1) * gap + 1 for side, gap in zip(layer.weight.shape[2:], gaps, strict=True)]
    padded = np.pad(tensor, [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    windows = np.moveaxis(windows[:, :, ::down, ::across, :: gaps[0], :: gaps[1]], 1, 3)
    places = math.prod(windows.shape[:3])
    picked = windows[np.unravel_index(random.choice(places, min(count, places), replace=False), windows.shape[:3])]
    return np.asarray(picked.reshape(*picked.shape[:2], -1))
