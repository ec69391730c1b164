"""Search for the fastest int8 form of a graph that keeps its accuracy."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from onnxferry.ort import open_session, session_options
from onnxferry.providers.cpu import chunk_size
from onnxferry.timing import typical_seconds
from onnxferry_export.evidence import Evidence
from onnxferry_export.gate import Baseline, Gate
from onnxferry_export.graph import Array, consumer, copy_of, name_of, tidy, to_bytes
from onnxferry_export.layers import Layer, layers
from onnxferry_export.quantiser import quantise, ranges_from
from onnxferry_export.rewrites import rewrite
from onnxferry_export.rewrites.flatten_channels_last import flatten_channels_last
from onnxferry_export.rewrites.low_rank import Components, low_rank
from onnxferry_export.rewrites.pool_before_relu import pool_before_relu
from onnxferry_export.rewrites.raw_pixels import find_stem, read_raw_pixels
from onnxferry_export.rewrites.refit_head import find_head, refit_head
from onnxferry_export.rewrites.widen_stem import widen_stem
from onnxferry_export.running import cpu_runner, extremes, head_features, observe

_LOST_VARIANCES = (0.005, 0.015, 0.03, 0.05, 0.08)
_QUANTILES = (1.0, 0.9, 0.5)
_SHARE_OF_BUDGET = 0.4  # The rest is a margin for the luck of the gate's sample, and of the user's.
_WORTHWHILE = 0.97
_HEAVY_LAYER = 0.05
_GATE_TO_RELY_ON = 3000


@dataclass(frozen=True)
class Form:
    """One way to quantise a graph."""

    stem: str = "float"
    """`float`, `int8`, or `wide` for int8 with four pixels at a time."""
    ranks: Mapping[str, int] = field(default_factory=dict)
    quantile: float = 1.0
    float_layers: frozenset[str] = frozenset()
    refit: bool = False

    def describe(self) -> str:
        parts = [f"{'an' if self.stem == 'int8' else 'a'} {self.stem} first convolution"]
        parts += [f"{len(self.ranks)} layer(s) at low rank"] * bool(self.ranks)
        parts += [f"{len(self.float_layers)} sensitive layer(s) in float"] * bool(self.float_layers)
        return ", ".join(parts)


class Int8Search:
    def __init__(self, model: ir.Model, evidence: Evidence, gate: Gate) -> None:
        self._model = model
        self._evidence = evidence
        self._gate = gate
        self._size = (evidence.search.shape[1], evidence.search.shape[2])
        run = cpu_runner(to_bytes(model), self._size)
        self._baseline = Baseline(run(evidence.search), gate.baseline.temperature)
        self._wanted = run(evidence.calibration)
        self._components: dict[str, Components] = {}
        self._extremes: dict[str, dict[str, Array]] = {}
        self._built: dict[str, ir.Model] = {}

    def candidates(self) -> Iterator[tuple[ir.Model, str]]:
        """Files to offer to the gate, fastest first. Each later one tries harder to be accurate."""
        form = self._fastest([Form(stem) for stem in self._stems()])
        if self._strain(form) <= 1:
            for lighter in reversed(self._low_rank_forms(form)):
                yield self._build(lighter), lighter.describe()
            yield self._build(form), form.describe()
        careful = sorted((Form(quantile=quantile) for quantile in _QUANTILES), key=self._strain)[0]
        yield self._build(careful), careful.describe()

    def _stems(self) -> list[str]:
        trial = copy_of(self._model)
        if not read_raw_pixels(trial):
            return ["float"]
        return ["float", "int8", *["wide"] * widen_stem(tidy(trial))]

    def _low_rank_forms(self, form: Form) -> list[Form]:
        """Ever lighter forms, for as long as they stay within the budget and get faster."""
        stem, everything = find_stem(self._model), layers(self._model)
        least_work = _HEAVY_LAYER * sum(layer.multiplications for layer in everything)
        heavy = [
            layer
            for layer in everything
            if layer.is_dense and layer.multiplications >= least_work and (stem is None or layer.node is not stem.node)
        ]
        self._measure_components(heavy)
        kept, tried = [form], [form.ranks]
        for lost_variance in _LOST_VARIANCES:
            ranks = {
                _key(layer): rank
                for layer in heavy
                if (rank := self._components[_key(layer)].rank_for(layer, lost_variance))
            }
            if ranks in tried:
                continue
            tried.append(ranks)
            lighter = replace(form, ranks=ranks, refit=True)
            # A small gate would hardly notice a loss, so the search has to be the stricter.
            if self._strain(lighter) > min(1, len(self._evidence.gate) / _GATE_TO_RELY_ON):
                break
            if self._fastest([kept[-1], lighter]) is lighter:
                kept.append(lighter)
        return kept[1:]

    def _measure_components(self, heavy: list[Layer]) -> None:
        moments: dict[str, Array] = {}
        for tensors in observe(self._model, list(map(_key, heavy)), self._evidence.calibration) if heavy else ():
            for name, tensor in tensors.items():
                rows = np.moveaxis(tensor, 1, -1).reshape(-1, tensor.shape[1])
                rows = np.hstack([rows, np.ones((len(rows), 1))])
                moments[name] = moments.get(name, 0) + rows.T @ rows
        for name, total in moments.items():
            mean, square = total[-1, :-1] / total[-1, -1], total[:-1, :-1] / total[-1, -1]
            self._components[name] = Components.of(mean, square - np.outer(mean, mean))

    def _strain(self, form: Form) -> float:
        """How much of the search's budget the form uses; over 1 is too much."""
        logits = cpu_runner(to_bytes(self._build(form)), self._size)(self._evidence.search)
        strain = self._baseline.expected_drop(logits) / max(_SHARE_OF_BUDGET * self._gate.max_drop, 1e-6)
        return max(strain, self._baseline.moved_probability(logits) / (0.7 * self._gate.allowed_movement))

    def _fastest(self, forms: list[Form]) -> Form:
        """The form that is fastest on one image and on a batch together. A later one must win clearly."""
        batch = self._evidence.search[: chunk_size(self._size)]
        sessions = [open_session(to_bytes(self._build(form)), session_options(1)) for form in forms]
        best = np.full((len(forms), 2), np.inf)
        for _ in range(3 if len(forms) > 1 else 0):
            for row, session in zip(best, sessions, strict=True):
                times = [
                    typical_seconds(partial(session.run, None, {"image": feed}), 0.01) for feed in (batch[:1], batch)
                ]
                np.minimum(row, times, out=row)
        costs = [math.sqrt(one * many) / _WORTHWHILE**position for position, (one, many) in enumerate(best)]
        return forms[int(np.argmin(costs))]

    def _build(self, form: Form) -> ir.Model:
        if repr(form) not in self._built:
            model, float_nodes = self._reshape(form)
            shape_key = repr((form.stem, form.ranks))
            if shape_key not in self._extremes:
                self._extremes[shape_key] = extremes(model, self._evidence.calibration)
            ranges = ranges_from(self._extremes[shape_key], form.quantile)
            quantised = quantise(model, ranges, float_nodes, self._evidence.calibration)
            if form.refit and (head := find_head(model)):
                refit_head(model, head, head_features(quantised, self._evidence.calibration), self._wanted)
                quantised = quantise(tidy(model), ranges, float_nodes, self._evidence.calibration)
            self._built[repr(form)] = quantised
        return self._built[repr(form)]

    def _reshape(self, form: Form) -> tuple[ir.Model, list[str]]:
        """The float graph in that form, and the names of the nodes that stay in float."""
        model = copy_of(self._model)
        for layer in layers(model):
            if _key(layer) in form.ranks:
                low_rank(model, layer, self._components[_key(layer)], form.ranks[_key(layer)])
        rewrite(tidy(model), [flatten_channels_last])
        float_nodes = []
        if form.stem != "float":
            rewrite(model, [read_raw_pixels, *[widen_stem] * (form.stem == "wide")])
        elif stem := find_stem(model):
            pool_before_relu(model, stem.node)
            tidy(model)
            node: ir.Node | None = stem.node
            while node is not None:
                float_nodes.append(name_of(node))
                node = consumer(node.outputs[0], "MaxPool", "Relu", "Clip")
        return model, float_nodes


def _key(layer: Layer) -> str:
    """A layer goes by its output's name, which rewrites keep."""
    return name_of(layer.node.outputs[0])
