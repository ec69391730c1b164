"""Where a graph can lose channels and rank: the options, and the order in which they are worth taking."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Pixels
from onnxferry_export.graph.editing import Array, clean_up
from onnxferry_export.graph.head import outlier_score_nodes
from onnxferry_export.graph.layers import Layer, find_stem, layers
from onnxferry_export.graph.patches import can_be_sampled, sample_patches
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.pruning.drop_channels import (
    ChannelSelection,
    LayerPair,
    channel_selections,
    drop_channels,
    layer_pairs,
)
from onnxferry_export.pruning.low_rank import Components, low_rank

_SIZES = (768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 8)
_MOST_INPUTS = 2400  # The work on a layer grows with the cube of its inputs, or of its outputs for low rank.
_PATCHES_PER_INPUT = 40
_LEAST_SAVING = 0.015

# What an int8 layer costs, in multiplications: its kernels fill 16 channels at a time, and rescale each output.
_LANES, _PER_OUTPUT, _PER_NODE = 16, 30, 120_000
_STEM_PENALTY, _LINEAR_PENALTY = 2.5, 2


@dataclass(frozen=True)
class PruningPlan:
    """By the layers' keys."""

    widths: Mapping[str, int] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)

    def __or__(self, other: "PruningPlan") -> "PruningPlan":
        return PruningPlan({**self.widths, **other.widths}, {**self.ranks, **other.ranks})


class Pruner:
    """Measures the graph on the calibration images once, when a plan first needs it."""

    def __init__(self, model: ir.Model, calibration: Pixels, stem_multiple: int = 1) -> None:
        """The first convolution is narrowed only to a multiple of `stem_multiple` channels."""
        self._stem_multiple = stem_multiple
        self._model, self._calibration = model, calibration
        self._stem = (stem := find_stem(model)) and stem.key
        self._selections: dict[str, dict[int, ChannelSelection]] = {}
        self._moments: dict[str, Array] = {}

    # These hold every weight in float64, which a model that is never pruned can do without.
    @cached_property
    def _layers(self) -> dict[str, Layer]:
        spared = set(outlier_score_nodes(self._model))  # No probability would show the harm.
        return {layer.key: layer for layer in layers(self._model) if layer.node not in spared}

    @cached_property
    def _pairs(self) -> dict[str, LayerPair]:
        return {pair.first.key: pair for pair in layer_pairs(self._model) if _can_refit(pair.second)}

    def apply(self, plan: PruningPlan) -> ir.Model:
        model = self._model.clone()
        kept = {}
        for key in sorted(plan.widths, key=lambda key: list(self._pairs).index(key)):
            selection = self._selection(key, plan.widths[key])
            drop_channels(model, next(pair for pair in layer_pairs(model) if pair.first.key == key), selection)
            kept[key] = selection.kept
            clean_up(model)
        for key, rank in plan.ranks.items():
            layer = next(layer for layer in layers(model) if layer.key == key)
            low_rank(model, layer, self._components(key, kept.get(key, slice(None))), rank)
        return clean_up(model)

    def schedule(self, sensitivity_of: Callable[[ir.Model], float], budget: float) -> list[PruningPlan]:
        """Plans that prune ever more, each saving the most work for its sensitivity, which must roughly add up."""
        sensitivities: list[list[tuple[PruningPlan, float]]] = []
        for series in self._options():
            sensitivities.append([])
            for option in series:
                if (sensitivity := sensitivity_of(self.apply(option))) > budget:
                    break
                sensitivities[-1].append((option, sensitivity))
        schedule, spent = [PruningPlan()], [0.0] * len(sensitivities)
        while True:
            plan, work = schedule[-1], self._work(schedule[-1])
            steps = [
                (max(sensitivity - spent[index], 0) / saving, index, sensitivity, plan | option)
                for index, series in enumerate(sensitivities)
                for option, sensitivity in series
                if (saving := work - self._work(plan | option)) > _LEAST_SAVING * work
                and sum(spent) - spent[index] + sensitivity <= budget
            ]
            if not steps:
                return schedule[1:]
            _, index, spent_now, deeper = min(steps, key=lambda step: step[0])
            spent[index] = spent_now
            schedule.append(self._without_idle_ranks(deeper))

    def _options(self) -> Iterator[list[PruningPlan]]:
        """For each layer and kind of pruning, the sizes that save real work, mildest first."""
        enough = (1 - _LEAST_SAVING) * self._work(PruningPlan())
        for key, layer in self._layers.items():
            sizes = _sizes_below(layer)
            multiple = self._stem_multiple if key == self._stem else 1
            narrower = [
                PruningPlan(widths={key: size}) for size in sizes if key in self._pairs and size % multiple == 0
            ]
            can_split = layer.is_dense and key != self._stem and len(layer.weight) <= _MOST_INPUTS
            lower = [PruningPlan(ranks={key: size}) for size in sizes if can_split and size % _LANES == 0]
            yield from ([plan for plan in series if self._work(plan) < enough] for series in (narrower, lower))

    def _without_idle_ranks(self, plan: PruningPlan) -> PruningPlan:
        """Once a layer is narrow, splitting it may no longer pay."""
        for key in plan.ranks:
            unsplit = PruningPlan(plan.widths, {other: rank for other, rank in plan.ranks.items() if other != key})
            plan = unsplit if self._work(unsplit) <= self._work(plan) else plan
        return plan

    def _work(self, plan: PruningPlan) -> float:
        shares = {
            self._pairs[key].second.key: width / len(self._layers[key].weight) for key, width in plan.widths.items()
        }
        total = 0.0
        for key, layer in self._layers.items():
            inputs, outputs = layer.weight[0].size * shares.get(key, 1), plan.widths.get(key, len(layer.weight))
            places = layer.multiplications / layer.weight.size
            steps = (
                [(inputs, plan.ranks[key]), (plan.ranks[key], outputs)] if key in plan.ranks else [(inputs, outputs)]
            )
            penalty, lanes = (
                (_STEM_PENALTY, 8) if key == self._stem else (1 if layer.is_conv else _LINEAR_PENALTY, _LANES)
            )
            for reads, writes in steps:
                total += _PER_NODE + places * lanes * math.ceil(writes / lanes) * (penalty * reads + _PER_OUTPUT)
        return total

    def _selection(self, key: str, width: int) -> ChannelSelection:
        if key not in self._selections:
            pair = self._pairs[key]
            count = {pair.second.key: _PATCHES_PER_INPUT * pair.second.weight[0].size}
            (patches,) = sample_patches(self._model, count, self._calibration).values()
            self._selections[key] = channel_selections(pair, patches, _sizes_below(pair.first))
        return self._selections[key][width]

    def _components(self, key: str, channels: Array | slice) -> Components:
        if key not in self._moments:
            outputs = (
                np.moveaxis(each[key], 1, -1) for each in intermediate_tensors(self._model, [key], self._calibration)
            )
            rows = (np.pad(each.reshape(-1, each.shape[-1]), [(0, 0), (0, 1)], constant_values=1) for each in outputs)
            total: Array = sum(((each.T @ each).astype(float) for each in rows), np.zeros(1))
            self._moments[key] = total / total[-1, -1]
        mean, square = self._moments[key][-1, :-1][channels], self._moments[key][:-1, :-1][channels][:, channels]
        return Components.of(mean, square - np.outer(mean, mean))


def _can_refit(layer: Layer) -> bool:
    return can_be_sampled(layer) and layer.weight[0].size <= _MOST_INPUTS


def _sizes_below(layer: Layer) -> list[int]:
    return [size for size in _SIZES if len(layer.weight) / 16 <= size < len(layer.weight)]
