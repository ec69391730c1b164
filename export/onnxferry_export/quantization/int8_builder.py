"""The quantization configs of an int8 file, and how each is built."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir
import torch

from onnxferry.arrays import Floats, Pixels
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import Array, clean_up, consumer, name_of, to_bytes
from onnxferry_export.graph.head import find_head, outlier_score_nodes, without_outlier_score
from onnxferry_export.graph.layers import as_layer, find_stem, layers
from onnxferry_export.graph.patches import can_be_sampled, sample_patches
from onnxferry_export.graph.running import activation_ranges, cpu_runner, head_features
from onnxferry_export.pruning.pruner import Pruner, PruningPlan
from onnxferry_export.quantization.equalization import equalize
from onnxferry_export.quantization.flatten_channels_last import flatten_channels_last
from onnxferry_export.quantization.gates import split_gates
from onnxferry_export.quantization.gptq import gptq_round
from onnxferry_export.quantization.pad_channels import pad_channels
from onnxferry_export.quantization.pool_before_relu import pool_before_relu
from onnxferry_export.quantization.quantizer import quantize, ranges_from
from onnxferry_export.quantization.raw_pixels import read_raw_pixels
from onnxferry_export.quantization.refit_head import refit_head
from onnxferry_export.quantization.widen_stem import widen_stem
from onnxferry_export.rewrites import rewrite

_MOST_STAGES = 10
_PATCHES = 1500
_LARGEST_FLOAT_STEM = 288  # In weights.


@dataclass(frozen=True)
class QuantizationConfig:
    stem: str = "float"
    """`float`, or `widened` for int8 with four pixels at a time."""
    plan: PruningPlan = field(default_factory=PruningPlan)
    quantile: float = 1.0
    """The share of the calibration images whose extreme activations the ranges hold."""
    float_stages: tuple[int, ...] = ()
    """Runs of layers that stay in float. Single layers would cost a conversion on each side."""
    refit: bool = False
    equalized: bool = False


@dataclass(frozen=True)
class _Calibrated:
    """A graph in its final shape, with what the calibration images show about it."""

    model: ir.Model
    activation_ranges: dict[str, Array]
    rounded: dict[str, tuple[Array, Array]]


class Int8Builder:
    """Builds configs of one fp32 graph, measuring each thing on the calibration images only once."""

    def __init__(self, model: ir.Model, calibration: Pixels) -> None:
        self._model, self._calibration = model, calibration
        self._calibrated: dict[str, _Calibrated] = {}
        self._built: dict[str, BuiltGraph] = {}
        self.fastest_stem = _fastest_stem(model)
        # Float kernels work on whole vectors of channels: with AVX-512, 24 channels are slower than 32.
        float_lanes = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
        self.pruner = Pruner(model, calibration, float_lanes if self.fastest_stem == "float" else 1)
        self.stages = min(_MOST_STAGES, len(layers(model)))

    @cached_property
    def _class_scores(self) -> Floats:
        size = (self._calibration.shape[1], self._calibration.shape[2])
        return cpu_runner(to_bytes(without_outlier_score(self._model)), size)(self._calibration)

    def _describe(self, config: QuantizationConfig) -> str:
        parts = [f"a {config.stem} first convolution"] * bool(find_stem(self._model))
        parts += ["equalized channels"] * config.equalized
        parts += [f"{len(config.plan.widths)} layer(s) with fewer channels"] * bool(config.plan.widths)
        parts += [f"{len(config.plan.ranks)} layer(s) at low rank"] * bool(config.plan.ranks)
        parts += [f"{len(config.float_stages)} of {self.stages} stages left in float"] * bool(config.float_stages)
        return ", ".join(parts)

    def timing_build(self) -> BuiltGraph:
        """Quick to make, and as fast to run as the real unpruned file, but not as accurate."""
        config = QuantizationConfig(self.fastest_stem)
        model, images = self._reshaped(config), self._calibration[:2]
        for layer in layers(model):  # As GPTQ leaves them.
            layer.rebuild(model, layer.weight, layer.bias)
        ranges = ranges_from(clean_up(model), activation_ranges(model, images), 1)
        return BuiltGraph(quantize(model, ranges, self._float_nodes(model, config), images))

    def build(self, config: QuantizationConfig) -> BuiltGraph:
        if repr(config) not in self._built:
            calibrated = self._calibrate_ranges(config)
            model = calibrated.model.clone()
            ranges, in_float = (
                ranges_from(model, calibrated.activation_ranges, config.quantile),
                self._float_nodes(model, config),
            )
            for layer in layers(model):
                if layer.node.name not in in_float and layer.key in calibrated.rounded:
                    layer.rebuild(model, *calibrated.rounded[layer.key])
            quantized = quantize(clean_up(model), ranges, in_float, self._calibration)
            if config.refit and (head := find_head(model)):
                features, is_int8 = head_features(quantized, self._calibration), head.node.name not in in_float
                refit_head(model, head, features, self._class_scores)
                if is_int8 and (head := find_head(model)):
                    head.rebuild(model, *gptq_round(head, features[..., None]))
                quantized = quantize(clean_up(model), ranges, self._float_nodes(model, config), self._calibration)
            self._built[repr(config)] = BuiltGraph(quantized, self._describe(config))
        return self._built[repr(config)]

    def _calibrate_ranges(self, config: QuantizationConfig) -> _Calibrated:
        shape = repr((config.stem, config.plan, config.equalized))
        if shape not in self._calibrated:
            model = self._reshaped(config)
            sampled = list(filter(can_be_sampled, layers(model)))
            patches = sample_patches(model, {layer.key: _PATCHES for layer in sampled}, self._calibration)
            rounded = {layer.key: gptq_round(layer, patches.pop(layer.key)) for layer in sampled}
            self._calibrated[shape] = _Calibrated(model, activation_ranges(model, self._calibration), rounded)
        return self._calibrated[shape]

    def _reshaped(self, config: QuantizationConfig) -> ir.Model:
        model = rewrite(self.pruner.apply(config.plan), [split_gates, pad_channels])
        rewrite(equalize(model, self._calibration) if config.equalized else model, [flatten_channels_last])
        if config.stem != "float":
            return rewrite(model, [read_raw_pixels, widen_stem])
        if stem := find_stem(model):
            pool_before_relu(model, stem.node)
        return clean_up(model)

    def _float_nodes(self, model: ir.Model, config: QuantizationConfig) -> list[str]:
        names = [name_of(node) for node in outlier_score_nodes(model) if as_layer(node) is None]
        stem = find_stem(model) if config.stem == "float" else None
        node = stem.node if stem else None
        while node is not None:
            names.append(name_of(node))
            node = consumer(node.outputs[0], "MaxPool", "Relu", "Clip")
        if config.float_stages:
            counts = np.cumsum([as_layer(node) is not None for node in model.graph])
            stages = (counts - 1).clip(min=0) * self.stages // counts[-1]
            names += [
                name_of(node) for node, stage in zip(model.graph, stages, strict=True) if stage in config.float_stages
            ]
        return names


def _fastest_stem(model: ir.Model) -> str:
    """Widening wins wherever it is possible, except for a small stem. Plain int8 is seldom faster than float."""
    trial, stem = model.clone(), find_stem(model)
    is_large = stem is not None and stem.weight.size > _LARGEST_FLOAT_STEM
    return "widened" if is_large and read_raw_pixels(trial) and widen_stem(clean_up(trial)) else "float"
