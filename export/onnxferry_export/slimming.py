"""Where a graph can lose channels and rank: the options, and the order in which they are worth taking."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Pixels
from onnxferry_export.graph import Array, tidy
from onnxferry_export.layers import Layer, layers
from onnxferry_export.patches import can_be_sampled, sample_patches
from onnxferry_export.rewrites.drop_channels import Link, Narrowing, drop_channels, links, narrowings
from onnxferry_export.rewrites.low_rank import Components, low_rank
from onnxferry_export.rewrites.raw_pixels import find_stem
from onnxferry_export.running import observe

_SIZES = (768, 512, 384, 256, 192, 128, 96, 64, 48, 32, 24, 16, 8)
_MOST_INPUTS = 2400  # The work on a layer grows with the cube of its inputs, or of its outputs for low rank.
_PATCHES_PER_INPUT = 40
_LEAST_SAVING = 0.015

# What an int8 layer costs, in multiplications: its kernels fill 16 channels at a time, and rescale each output.
_LANES, _PER_OUTPUT, _PER_NODE = 16, 30, 120_000
_STEM_PENALTY, _LINEAR_PENALTY = 2.5, 2


@dataclass(frozen=True)
class Cuts:
    """By the layers' keys."""

    widths: Mapping[str, int] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)

    def __or__(self, other: "Cuts") -> "Cuts":
        return Cuts({**self.widths, **other.widths}, {**self.ranks, **other.ranks})


class Slimmer:
    """Measures the graph on the calibration images once, when a cut first needs it."""

    def __init__(self, model: ir.Model, calibration: Pixels) -> None:
        self._model, self._calibration = model, calibration
        self._stem = (stem := find_stem(model)) and stem.key
        self._narrowings: dict[str, dict[int, Narrowing]] = {}
        self._moments: dict[str, Array] = {}

    # These hold every weight in float64, which a model that is never slimmed can do without.
    @cached_property
    def _layers(self) -> dict[str, Layer]:
        return {layer.key: layer for layer in layers(self._model)}

    @cached_property
    def _links(self) -> dict[str, Link]:
        return {link.first.key: link for link in links(self._model) if _can_refit(link.second)}

    def apply(self, cuts: Cuts) -> ir.Model:
        model = self._model.clone()
        kept = {}
        for key in sorted(cuts.widths, key=lambda key: list(self._links).index(key)):
            narrowing = self._narrowing(key, cuts.widths[key])
            drop_channels(model, next(link for link in links(model) if link.first.key == key), narrowing)
            kept[key] = narrowing.kept
            tidy(model)
        for key, rank in cuts.ranks.items():
            layer = next(layer for layer in layers(model) if layer.key == key)
            low_rank(model, layer, self._components(key, kept.get(key, slice(None))), rank)
        return tidy(model)

    def ladder(self, harm_of: Callable[[ir.Model], float], most_harm: float) -> list[Cuts]:
        """Ever deeper cuts, each step saving the most work for its harm. Harms must roughly add up."""
        harms: list[list[tuple[Cuts, float]]] = []
        for series in self._options():
            harms.append([])
            for option in series:
                if (harm := harm_of(self.apply(option))) > most_harm:
                    break
                harms[-1].append((option, harm))
        ladder, spent = [Cuts()], [0.0] * len(harms)
        while True:
            cuts, work = ladder[-1], self._work(ladder[-1])
            steps = [
                (max(harm - spent[index], 0) / saving, index, harm, cuts | option)
                for index, series in enumerate(harms)
                for option, harm in series
                if (saving := work - self._work(cuts | option)) > _LEAST_SAVING * work
                and sum(spent) - spent[index] + harm <= most_harm
            ]
            if not steps:
                return ladder[1:]
            _, index, spent_now, deeper = min(steps, key=lambda step: step[0])
            spent[index] = spent_now
            ladder.append(self._without_idle_ranks(deeper))

    def _options(self) -> Iterator[list[Cuts]]:
        """For each place and kind of cut, the sizes that save real work, mildest first."""
        enough = (1 - _LEAST_SAVING) * self._work(Cuts())
        for key, layer in self._layers.items():
            sizes = _sizes_below(layer)
            narrower = [Cuts(widths={key: size}) for size in sizes if key in self._links]
            can_split = layer.is_dense and key != self._stem and len(layer.weight) <= _MOST_INPUTS
            lower = [Cuts(ranks={key: size}) for size in sizes if can_split and size % _LANES == 0]
            yield from ([cuts for cuts in series if self._work(cuts) < enough] for series in (narrower, lower))

    def _without_idle_ranks(self, cuts: Cuts) -> Cuts:
        """Once a layer is narrow, splitting it may no longer pay."""
        for key in cuts.ranks:
            unsplit = Cuts(cuts.widths, {other: rank for other, rank in cuts.ranks.items() if other != key})
            cuts = unsplit if self._work(unsplit) <= self._work(cuts) else cuts
        return cuts

    def _work(self, cuts: Cuts) -> float:
        shares = {
            self._links[key].second.key: width / len(self._layers[key].weight) for key, width in cuts.widths.items()
        }
        total = 0.0
        for key, layer in self._layers.items():
            inputs, outputs = layer.weight[0].size * shares.get(key, 1), cuts.widths.get(key, len(layer.weight))
            places = layer.multiplications / layer.weight.size
            steps = (
                [(inputs, cuts.ranks[key]), (cuts.ranks[key], outputs)] if key in cuts.ranks else [(inputs, outputs)]
            )
            penalty, lanes = (
                (_STEM_PENALTY, 8) if key == self._stem else (1 if layer.is_conv else _LINEAR_PENALTY, _LANES)
            )
            for reads, writes in steps:
                total += _PER_NODE + places * lanes * math.ceil(writes / lanes) * (penalty * reads + _PER_OUTPUT)
        return total

    def _narrowing(self, key: str, width: int) -> Narrowing:
        if key not in self._narrowings:
            link = self._links[key]
            count = {link.second.key: _PATCHES_PER_INPUT * link.second.weight[0].size}
            (patches,) = sample_patches(self._model, count, self._calibration).values()
            self._narrowings[key] = narrowings(link, patches, _sizes_below(link.first))
        return self._narrowings[key][width]

    def _components(self, key: str, channels: Array | slice) -> Components:
        if key not in self._moments:
            outputs = (np.moveaxis(each[key], 1, -1) for each in observe(self._model, [key], self._calibration))
            rows = (np.pad(each.reshape(-1, each.shape[-1]), [(0, 0), (0, 1)], constant_values=1) for each in outputs)
            total: Array = sum(((each.T @ each).astype(float) for each in rows), np.zeros(1))
            self._moments[key] = total / total[-1, -1]
        mean, square = self._moments[key][-1, :-1][channels], self._moments[key][:-1, :-1][channels][:, channels]
        return Components.of(mean, square - np.outer(mean, mean))


def _can_refit(layer: Layer) -> bool:
    return can_be_sampled(layer) and layer.weight[0].size <= _MOST_INPUTS


def _sizes_below(layer: Layer) -> list[int]:
    return [size for size in _SIZES if len(layer.weight) / 16 <= size < len(layer.weight)]
