"""The forms that an int8 file can take, and how each is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats, Pixels
from onnxferry_export.graph import Array, consumer, name_of, tidy, to_bytes
from onnxferry_export.layers import Layer, as_layer, layers
from onnxferry_export.quantiser import quantise, ranges_from
from onnxferry_export.rewrites import rewrite
from onnxferry_export.rewrites.flatten_channels_last import flatten_channels_last
from onnxferry_export.rewrites.low_rank import Components, low_rank
from onnxferry_export.rewrites.pool_before_relu import pool_before_relu
from onnxferry_export.rewrites.raw_pixels import find_stem, read_raw_pixels
from onnxferry_export.rewrites.refit_head import find_head, refit_head
from onnxferry_export.rewrites.widen_stem import widen_stem
from onnxferry_export.running import extremes, head_features, observe

_HEAVY_LAYER = 0.05
_MOST_STAGES = 10


@dataclass(frozen=True)
class Form:
    stem: str = "float"
    """`float`, `int8`, or `widened` for int8 with four pixels at a time."""
    ranks: Mapping[str, int] = field(default_factory=dict)
    quantile: float = 1.0
    """The share of the calibration images whose extremes the ranges hold."""
    float_stages: tuple[int, ...] = ()
    """Runs of layers that stay in float. Single layers would cost a conversion on each side."""
    refit: bool = False


class Builder:
    """Builds forms of one fp32 graph, measuring each thing on the calibration images only once."""

    def __init__(self, model: ir.Model, calibration: Pixels, logits: Floats) -> None:
        self._model, self._calibration, self._logits = model, calibration, logits
        self._components: dict[str, Components] = {}
        self._extremes: dict[str, dict[str, Array]] = {}
        self._built: dict[str, bytes] = {}
        self.stages = min(_MOST_STAGES, len(layers(model)))

    def stems(self) -> list[str]:
        trial = self._model.clone()
        if not read_raw_pixels(trial):
            return ["float"]
        return ["float", "int8", *["widened"] * widen_stem(tidy(trial))]

    def ranks(self, lost_variance: float) -> dict[str, int]:
        """For each heavy layer that can do with fewer channels, how many."""
        stem, everything = find_stem(self._model), layers(self._model)
        least = _HEAVY_LAYER * sum(layer.multiplications for layer in everything)
        heavy = [layer for layer in everything if layer.is_dense and layer.multiplications >= least]
        heavy = [layer for layer in heavy if stem is None or layer.node is not stem.node]
        if heavy and not self._components:
            self._measure_components(list(map(_key, heavy)))
        ranks = {_key(layer): self._components[_key(layer)].rank_for(layer, lost_variance) for layer in heavy}
        return {name: rank for name, rank in ranks.items() if rank}

    def describe(self, form: Form) -> str:
        parts = [f"{'an' if form.stem == 'int8' else 'a'} {form.stem} first convolution"] * bool(find_stem(self._model))
        parts += [f"{len(form.ranks)} layer(s) at low rank"] * bool(form.ranks)
        parts += [f"{len(form.float_stages)} of {self.stages} stages left in float"] * bool(form.float_stages)
        return ", ".join(parts)

    def build(self, form: Form) -> bytes:
        if repr(form) not in self._built:
            model = self._reshaped(form)
            shape = repr((form.stem, form.ranks))
            if shape not in self._extremes:
                self._extremes[shape] = extremes(model, self._calibration)
            settings = ranges_from(model, self._extremes[shape], form.quantile), self._float_nodes(model, form)
            quantised = quantise(model, *settings, self._calibration)
            if form.refit and (head := find_head(model)):
                refit_head(model, head, head_features(quantised, self._calibration), self._logits)
                quantised = quantise(tidy(model), settings[0], self._float_nodes(model, form), self._calibration)
            self._built[repr(form)] = to_bytes(quantised)
        return self._built[repr(form)]

    def _reshaped(self, form: Form) -> ir.Model:
        model = self._model.clone()
        for layer in layers(model):
            if _key(layer) in form.ranks:
                low_rank(model, layer, self._components[_key(layer)], form.ranks[_key(layer)])
        rewrite(tidy(model), [flatten_channels_last])
        if form.stem != "float":
            return rewrite(model, [read_raw_pixels, *[widen_stem] * (form.stem == "widened")])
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

    def _measure_components(self, names: list[str]) -> None:
        moments: dict[str, Array] = {}
        for tensors in observe(self._model, names, self._calibration):
            for name, tensor in tensors.items():
                rows = np.moveaxis(tensor, 1, -1).reshape(-1, tensor.shape[1])
                rows = np.hstack([rows, np.ones((len(rows), 1))])
                moments[name] = moments.get(name, 0) + rows.T @ rows
        for name, total in moments.items():
            mean, square = total[-1, :-1] / total[-1, -1], total[:-1, :-1] / total[-1, -1]
            self._components[name] = Components.of(mean, square - np.outer(mean, mean))


def _key(layer: Layer) -> str:
    """A layer goes by its output's name, which rewrites keep."""
    return name_of(layer.node.outputs[0])
