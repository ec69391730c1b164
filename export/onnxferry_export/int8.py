"""Search for the fastest int8 form of a graph that keeps its accuracy."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry_export.errors import LeftOutError
from onnxferry_export.evidence import ENOUGH_FOR_GATE, Evidence
from onnxferry_export.gate import Baseline, Gate
from onnxferry_export.graph import to_bytes
from onnxferry_export.int8_forms import Builder, Form
from onnxferry_export.running import cpu_runner
from onnxferry_export.work import Work

_QUANTILES = (1.0, 0.9, 0.5)
_SHARE_OF_BUDGET = 0.4  # The rest is a margin for the luck of the gate's sample, and of the user's.
_SHARE_OF_MOVEMENT = 0.7
_CHANGED_PER_POINT = 0.02  # The share of labels that slimming may change, for each point that the gate allows.
_ADDED_MISTAKES = 0.25  # As a share of the model's own, which for a very accurate one is the tighter bound.
_GATE_TO_RELY_ON = 3000
_WORTHWHILE = 1.015
_LEAST_INT8_WEIGHTS, _LEAST_INT8_PRODUCTS = 2 / 3, 1 / 2
_ERROR_STEP = 0.7


class Int8Search:
    def __init__(self, model: ir.Model, evidence: Evidence, gate: Gate) -> None:
        self._images, self._gate, self._gate_size = evidence.search, gate, len(evidence.gate)
        self._size = (self._images.shape[1], self._images.shape[2])
        run = cpu_runner(to_bytes(model), self._size)
        self._baseline = Baseline(run(self._images), gate.baseline.temperature)
        # A quarter of the images is enough to rank options by.
        self._few = Baseline(self._baseline.logits[::4], gate.baseline.temperature)
        self._builder = Builder(model, evidence.calibration, run(evidence.calibration))
        self._results: dict[str, Floats] = {}

    def candidates(self) -> Iterator[tuple[ir.Model, str]]:
        """Files to offer to the gate, fastest first. Each later one tries harder to be accurate."""
        offered = []
        for form in self._forms():
            if form in offered:
                continue
            model = self._graph(form)
            work = Work.of(model)
            # A small network's first convolution can be most of its arithmetic, and is faster in float.
            if work.int8_share("weights") >= _LEAST_INT8_WEIGHTS and (
                work.int8_share("products") >= _LEAST_INT8_PRODUCTS or not form.float_stages
            ):
                offered.append(form)
                yield model, self._builder.describe(form)
            elif not offered:
                raise LeftOutError("its heavy layers cannot be put in int8")
            elif form.float_stages:
                return

    def _forms(self) -> Iterator[Form]:
        form = Form(self._builder.fastest_stem())
        if self._strain(form) <= 1:
            yield from self._slimmed(form) if self._gate_size >= ENOUGH_FOR_GATE else ()
            yield form
        form = min((replace(form, quantile=quantile) for quantile in _QUANTILES), key=self._error)
        form = min([form, replace(form, refit=True)], key=self._error)
        yield form
        yield (form := replace(form, stem="float"))
        yield from self._partly_float(form)

    def _slimmed(self, whole: Form) -> Iterator[Form]:
        """The slimmest form within the budget, if it is faster than `whole`, and then one half as slim."""
        # A small gate would hardly notice a loss, so the search has to be the stricter.
        limit = min(1, self._gate_size / _GATE_TO_RELY_ON)

        def harm(model: ir.Model) -> float:
            return self._few.moved_probability(self._on_few(to_bytes(model))) ** 2

        def is_too_slim(form: Form) -> bool:
            logits = self._logits(form)
            return bool(
                self._strain(form) > limit
                or self._baseline.changes(logits).mean() > limit * _CHANGED_PER_POINT * self._gate.max_drop
                or self._baseline.expected_drop(logits) > _ADDED_MISTAKES * self._baseline.expected_mistakes
            )

        ladder = self._builder.slimmer.ladder(harm, (_SHARE_OF_MOVEMENT * limit * self._gate.allowed_movement) ** 2)
        forms = [replace(whole, cuts=cuts, refit=True) for cuts in ladder]
        within = bisect.bisect(forms, False, key=is_too_slim)
        for count in filter(None, (within, within // 2)):
            if not is_too_slim(form := forms[count - 1]) and self._is_faster(form, whole):
                yield form

    def _partly_float(self, form: Form) -> Iterator[Form]:
        """Leave more and more stages in float: any that is very sensitive, then the rest from the input on.

        That order needs few conversions, and the first stages gain least from int8.
        """
        stages = range(self._builder.stages)
        alone = [
            replace(form, refit=False, float_stages=tuple(other for other in stages if other != stage))
            for stage in stages
        ]
        errors = np.array([_spread(self._on_few(self._builder.build(each)) - self._few.logits) for each in alone])
        order, offered_error = sorted(stages, key=lambda stage: errors[stage] < errors.sum() / 2), errors.sum()
        for count in stages[1:]:
            # The stages' errors roughly add up.
            if (error := errors[order[count:]].sum()) <= _ERROR_STEP * offered_error or count == stages[-1]:
                offered_error = error
                yield replace(form, float_stages=tuple(sorted(order[:count])))

    def _on_few(self, content: bytes) -> Floats:
        return cpu_runner(content, self._size)(self._images[::4])

    def _logits(self, form: Form) -> Floats:
        if repr(form) not in self._results:
            self._results[repr(form)] = cpu_runner(self._builder.build(form), self._size)(self._images)
        return self._results[repr(form)]

    def _error(self, form: Form) -> float:
        return _spread(self._logits(form) - self._baseline.logits)

    def _strain(self, form: Form) -> float:
        """How much of the search's budget the form uses; over 1 is too much."""
        logits = self._logits(form)
        drop = self._baseline.expected_drop(logits) / max(_SHARE_OF_BUDGET * self._gate.max_drop, 1e-6)
        return max(drop, self._baseline.moved_probability(logits) / (_SHARE_OF_MOVEMENT * self._gate.allowed_movement))

    def _is_faster(self, form: Form, other: Form) -> bool:
        one, many = Work.of(self._graph(form)).gain_on_cpu(Work.of(self._graph(other)))
        return math.sqrt(one * many) > _WORTHWHILE

    def _graph(self, form: Form) -> ir.Model:
        return ir.from_proto(onnx.load_from_string(self._builder.build(form)))


def _spread(changes: Floats) -> float:
    """The mean square of the changes in the logits, apart from any that all of an image's share."""
    return float(np.var(changes, axis=1).mean())
