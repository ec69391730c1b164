"""Search for the fastest int8 form of a graph that keeps its accuracy."""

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

_LOST_VARIANCES = (0.005, 0.015, 0.03, 0.05, 0.08)
_QUANTILES = (1.0, 0.9, 0.5)
_SHARE_OF_BUDGET = 0.4  # The rest is a margin for the luck of the gate's sample, and of the user's.
_GATE_TO_RELY_ON = 3000
_WORTHWHILE = 0.97
_ERROR_STEP = 0.6


class Int8Search:
    def __init__(self, model: ir.Model, evidence: Evidence, gate: Gate) -> None:
        self._images, self._gate, self._gate_size = evidence.search, gate, len(evidence.gate)
        self._size = (self._images.shape[1], self._images.shape[2])
        run = cpu_runner(to_bytes(model), self._size)
        self._baseline = Baseline(run(self._images), gate.baseline.temperature)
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
        form = self._fastest([Form(stem) for stem in self._builder.stems()])
        if self._strain(form) <= 1:
            yield from reversed(self._low_rank_forms(form))
            yield form
        form = min((replace(form, quantile=quantile) for quantile in _QUANTILES), key=self._error)
        form = min([form, replace(form, refit=True)], key=self._error)
        yield form
        yield from self._partly_float(replace(form, stem="float"))

    def _low_rank_forms(self, form: Form) -> list[Form]:
        """Ever lighter forms, for as long as they stay within the budget and get faster."""
        kept, tried = [form], [form.ranks]
        for lost_variance in _LOST_VARIANCES if self._gate_size >= ENOUGH_FOR_GATE else ():
            ranks = self._builder.ranks(lost_variance)
            if ranks in tried:
                continue
            tried.append(ranks)
            lighter = replace(form, ranks=ranks, refit=True)
            # A small gate would hardly notice a loss, so the search has to be the stricter.
            if self._strain(lighter) > min(1, self._gate_size / _GATE_TO_RELY_ON):
                break
            if self._fastest([kept[-1], lighter]) is lighter:
                kept.append(lighter)
        return kept[1:]

    def _partly_float(self, form: Form) -> Iterator[Form]:
        """Leave more and more of the most sensitive stages in float."""
        stages = range(self._builder.stages)
        alone = [
            replace(form, refit=False, float_stages=tuple(other for other in stages if other != stage))
            for stage in stages
        ]
        errors = np.array([self._error(each) for each in alone])
        order, offered_error = np.argsort(-errors).tolist(), errors.sum()
        for count in stages[1:]:
            # The stages' errors roughly add up.
            if (error := errors[order[count:]].sum()) <= _ERROR_STEP * offered_error or count == stages[-1]:
                offered_error = error
                yield replace(form, float_stages=tuple(sorted(order[:count])))

    def _logits(self, form: Form) -> Floats:
        if repr(form) not in self._results:
            self._results[repr(form)] = cpu_runner(self._builder.build(form), self._size)(self._images)
        return self._results[repr(form)]

    def _error(self, form: Form) -> float:
        """The mean square of the change in the logits, apart from any that all of an image's share."""
        return float(np.var(self._logits(form) - self._baseline.logits, axis=1).mean())

    def _strain(self, form: Form) -> float:
        """How much of the search's budget the form uses; over 1 is too much."""
        logits = self._logits(form)
        drop = self._baseline.expected_drop(logits) / max(_SHARE_OF_BUDGET * self._gate.max_drop, 1e-6)
        return max(drop, self._baseline.moved_probability(logits) / (0.7 * self._gate.allowed_movement))

    def _fastest(self, forms: list[Form]) -> Form:
        """The form that is fastest on one image and on a batch together. A later one must win clearly."""
        batch = self._images[: chunk_size(self._size)]
        sessions = [open_session(self._builder.build(form), session_options(1)) for form in forms]
        best = np.full((len(forms), 2), np.inf)
        for _ in range(3):
            for row, session in zip(best, sessions, strict=True):
                calls = [partial(session.run, None, {"image": feed}) for feed in (batch[:1], batch)]
                np.minimum(row, [typical_seconds(call, 0.01) for call in calls], out=row)
        costs = [math.sqrt(one * many) / _WORTHWHILE**position for position, (one, many) in enumerate(best)]
        return forms[int(np.argmin(costs))]
