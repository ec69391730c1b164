"""The forms that an int8 file can take, and how each is built."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats, Pixels
from onnxferry_export.graph import Array, consumer, name_of, tidy, to_bytes
from onnxferry_export.layers import as_layer, layers
from onnxferry_export.patches import can_be_sampled, sample_patches
from onnxferry_export.quantiser import quantise, ranges_from
from onnxferry_export.rewrites import rewrite
from onnxferry_export.rewrites.flatten_channels_last import flatten_channels_last
from onnxferry_export.rewrites.pool_before_relu import pool_before_relu
from onnxferry_export.rewrites.raw_pixels import find_stem, read_raw_pixels
from onnxferry_export.rewrites.refit_head import find_head, refit_head
from onnxferry_export.rewrites.round_weights import round_weights
from onnxferry_export.rewrites.widen_stem import widen_stem
from onnxferry_export.running import extremes, head_features
from onnxferry_export.slimming import Cuts, Slimmer

_MOST_STAGES = 10
_PATCHES = 1500
_LARGEST_FLOAT_STEM = 288  # In weights.


@dataclass(frozen=True)
class Form:
    stem: str = "float"
    """`float`, or `widened` for int8 with four pixels at a time."""
    cuts: Cuts = field(default_factory=Cuts)
    quantile: float = 1.0
    """The share of the calibration images whose extremes the ranges hold."""
    float_stages: tuple[int, ...] = ()
    """Runs of layers that stay in float. Single layers would cost a conversion on each side."""
    refit: bool = False


@dataclass(frozen=True)
class _Calibrated:
    """A graph in its final shape, with what the calibration images show about it."""

    model: ir.Model
    extremes: dict[str, Array]
    rounded: dict[str, tuple[Array, Array]]


class Builder:
    """Builds forms of one fp32 graph, measuring each thing on the calibration images only once."""

    def __init__(self, model: ir.Model, calibration: Pixels, logits: Floats) -> None:
        self._model, self._calibration, self._logits = model, calibration, logits
        self._calibrated: dict[str, _Calibrated] = {}
        self._built: dict[str, bytes] = {}
        self.slimmer = Slimmer(model, calibration)
        self.stages = min(_MOST_STAGES, len(layers(model)))

    def fastest_stem(self) -> str:
        """Widening wins wherever it is possible, except for a small stem. Plain int8 is seldom faster than float."""
        trial, stem = self._model.clone(), find_stem(self._model)
        is_large = stem is not None and stem.weight.size > _LARGEST_FLOAT_STEM
        return "widened" if is_large and read_raw_pixels(trial) and widen_stem(tidy(trial)) else "float"

    def describe(self, form: Form) -> str:
        parts = [f"a {form.stem} first convolution"] * bool(find_stem(self._model))
        parts += [f"{len(form.cuts.widths)} layer(s) with fewer channels"] * bool(form.cuts.widths)
        parts += [f"{len(form.cuts.ranks)} layer(s) at low rank"] * bool(form.cuts.ranks)
        parts += [f"{len(form.float_stages)} of {self.stages} stages left in float"] * bool(form.float_stages)
        return ", ".join(parts)

    def sketch(self, form: Form) -> bytes:
        """Quick to make, and as fast to run as the real file, but not as accurate."""
        model, images = self._reshaped(form), self._calibration[:2]
        ranges = ranges_from(model, extremes(model, images), 1)
        return to_bytes(quantise(model, ranges, self._float_nodes(model, form), images))

    def build(self, form: Form) -> bytes:
        if repr(form) not in self._built:
            calibrated = self._calibrate(form)
            model = calibrated.model.clone()
            ranges, in_float = ranges_from(model, calibrated.extremes, form.quantile), self._float_nodes(model, form)
            for layer in layers(model):
                if layer.node.name not in in_float and layer.key in calibrated.rounded:
                    layer.rebuild(model, *calibrated.rounded[layer.key])
            quantised = quantise(tidy(model), ranges, in_float, self._calibration)
            if form.refit and (head := find_head(model)):
                features, is_int8 = head_features(quantised, self._calibration), head.node.name not in in_float
                refit_head(model, head, features, self._logits)
                if is_int8 and (head := find_head(model)):
                    head.rebuild(model, *round_weights(head, features[..., None]))
                quantised = quantise(tidy(model), ranges, self._float_nodes(model, form), self._calibration)
            self._built[repr(form)] = to_bytes(quantised)
        return self._built[repr(form)]

    def _calibrate(self, form: Form) -> _Calibrated:
        shape = repr((form.stem, form.cuts))
        if shape not in self._calibrated:
            model = self._reshaped(form)
            sampled = list(filter(can_be_sampled, layers(model)))
            patches = sample_patches(model, {layer.key: _PATCHES for layer in sampled}, self._calibration)
            rounded = {layer.key: round_weights(layer, patches.pop(layer.key)) for layer in sampled}
            self._calibrated[shape] = _Calibrated(model, extremes(model, self._calibration), rounded)
        return self._calibrated[shape]

    def _reshaped(self, form: Form) -> ir.Model:
        model = rewrite(self.slimmer.apply(form.cuts), [flatten_channels_last])
        if form.stem != "float":
            return rewrite(model, [read_raw_pixels, widen_stem])
        if stem := find_stem(model):
            pool_before_relu(model, stem.node)
        return tidy(model)

    def _float_nodes(self, model: ir.Model, form: Form) -> list[str]:
        names = []
        stem = find_stem(model) if form.stem == "float" else None
        node = stem.node if stem else None
        while node is not None:
            names.append(name_of(node))
            node = consumer(node.outputs[0], "MaxPool", "Relu", "Clip")
        if form.float_stages:
            counts = np.cumsum([as_layer(node) is not None for node in model.graph])
            stages = (counts - 1).clip(min=0) * self.stages // counts[-1]
            names += [
                name_of(node) for node, stage in zip(model.graph, stages, strict=True) if stage in form.float_stages
            ]
        return names
