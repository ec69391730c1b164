"""Search for the fastest int8 form of a graph that keeps its accuracy."""

import bisect
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry.ort import open_session, session_options
from onnxferry.providers.cpu import chunk_size
from onnxferry.timing import typical_seconds
from onnxferry_export.evidence import ENOUGH_FOR_GATE, Evidence
from onnxferry_export.gate import Baseline, Gate
from onnxferry_export.graph import to_bytes
from onnxferry_export.int8_forms import Builder, Form
from onnxferry_export.running import cpu_runner

_QUANTILES = (1.0, 0.9, 0.5)
_SHARE_OF_BUDGET = 0.4  # The rest is a margin for the luck of the gate's sample, and of the user's.
_SHARE_OF_MOVEMENT = 0.7
_CHANGED_PER_POINT = 0.02  # The share of labels that slimming may change, for each point that the gate allows.
_ADDED_MISTAKES = 0.25  # As a share of the model's own, which for a very accurate one is the tighter bound.
_GATE_TO_RELY_ON = 3000
_WORTHWHILE = 0.985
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
            if form not in offered:
                offered.append(form)
                yield ir.from_proto(onnx.load_from_string(self._builder.build(form))), self._builder.describe(form)

    def _forms(self) -> Iterator[Form]:
        form = self._with_fastest_stem(Form())
        if self._strain(form) <= 1:
            yield from self._slimmed(form) if self._gate_size >= ENOUGH_FOR_GATE else ()
            yield form
        form = min((replace(form, quantile=quantile) for quantile in _QUANTILES), key=self._error)
        form = min([form, replace(form, refit=True)], key=self._error)
        yield form
        yield (form := replace(form, stem="float"))
        yield from self._partly_float(form)

    def _with_fastest_stem(self, form: Form) -> Form:
        return self._fastest([replace(form, stem=stem) for stem in self._builder.stems()])

    def _slimmed(self, whole: Form) -> Iterator[Form]:
        """The slimmest form within the budget, if it is faster than `whole`, and then one half as slim."""
        # A small gate would hardly notice a loss, so the search has to be the stricter.
        limit = min(1, self._gate_size / _GATE_TO_RELY_ON)

        def harm(model: ir.Model) -> float:
            return self._few.moved_probability(self._on_few(to_bytes(model))) ** 2

        def is_too_slim(form: Form) -> bool:
            logits = self._logits(form)
            changed = np.mean(logits.argmax(axis=1) != self._baseline.logits.argmax(axis=1))
            return bool(
                self._strain(form) > limit
                or changed > limit * _CHANGED_PER_POINT * self._gate.max_drop
                or self._baseline.expected_drop(logits) > _ADDED_MISTAKES * self._baseline.expected_mistakes
            )

        ladder = self._builder.slimmer.ladder(harm, (_SHARE_OF_MOVEMENT * limit * self._gate.allowed_movement) ** 2)
        forms = [replace(whole, cuts=cuts, refit=True) for cuts in ladder]
        within = bisect.bisect(forms, False, key=is_too_slim)
        for count in filter(None, (within, within // 2)):
            form = self._with_fastest_stem(forms[count - 1])
            form = forms[count - 1] if is_too_slim(form) else form
            if not is_too_slim(form) and self._fastest([whole, form]) is form:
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

    def _fastest(self, forms: list[Form]) -> Form:
        """The form that is fastest on one image and on a batch together. A later one must win clearly."""
        batch = self._images[: chunk_size(self._size)]
        sessions = [open_session(self._builder.sketch(form), session_options(1)) for form in forms]
        best = np.full((len(forms), 2), np.inf)
        for _ in range(5):
            for row, session in zip(best, sessions, strict=True):
                calls = [partial(session.run, None, {"image": feed}) for feed in (batch[:1], batch)]
                np.minimum(row, [typical_seconds(call, 0.006) for call in calls], out=row)
        costs = [math.sqrt(one * many) / _WORTHWHILE**position for position, (one, many) in enumerate(best)]
        return forms[int(np.argmin(costs))]


def _spread(changes: Floats) -> float:
    """The mean square of the changes in the logits, apart from any that all of an image's share."""
    return float(np.var(changes, axis=1).mean())
