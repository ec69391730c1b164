"""Decide what an original's scores mean, from their values on varied inputs and from its graph.

Each meaning needs evidence of its own, logits too. With none, the user is asked.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from onnxferry.arrays import Floats
from onnxferry_export.conversion.output_ops import AFFINE, ROUNDING, SQUASHING, OutputOps
from onnxferry_export.errors import ExportError

SCALES = (1.0, 100.0, 255.0)
"""What probabilities usually add up to."""

_SLACK = 0.05  # For clamping and rounding.
_CLEARLY_BEYOND_ONE = 1.5
_RECTIFIERS = frozenset({"Relu", "LeakyRelu", "PRelu"})


@dataclass(frozen=True)
class OutputFormat:
    kind: str
    scale: float = 1.0
    """The score that stands for certainty, if they are probabilities."""
    multi_label: bool = False

    def is_independent(self, outputs: int) -> bool:
        """Whether each score has a probability of its own, as a sigmoid gives."""
        return self.multi_label or outputs == 1

    def probabilities(self, scores: Floats) -> Floats:
        """One for each class. A lone score is the second class's."""
        if self.kind == "probabilities":
            found = scores / np.float32(self.scale)
        elif self.is_independent(scores.shape[1]):
            found = special.expit(scores) if self.kind == "logits" else np.exp(scores)
        else:
            found = special.softmax(scores, axis=1)
        return np.hstack([1 - found, found]) if scores.shape[1] == 1 else found

    def logits(self, scores: Floats) -> Floats:
        """Scores that give the same answers as the model file's logits."""
        if self.multi_label:
            return scores if self.kind == "logits" else special.logit(self.probabilities(scores).clip(0, 1))
        return self.probabilities(scores) if scores.shape[1] == 1 else scores


def infer_output_format(
    scores: Floats, output_ops: OutputOps, stated: str | None, multi_label: bool = False
) -> OutputFormat:
    """`stated` is the user's word, which settles a doubt but cannot overrule the evidence."""
    if multi_label and (_adds_up_to_one(scores) or output_ops.operators & {"Softmax", "LogSoftmax"}):
        raise ExportError(
            "The model's probabilities add up to one, so it gives one label to an image. "
            f"{_describe(scores, output_ops)} Leave --multi-label out."
        )
    is_independent = multi_label or scores.shape[1] == 1
    shown = _shown_by_one(scores, output_ops) if is_independent else _shown_by_many(scores, output_ops)
    if stated is None and shown is None:
        raise ExportError(
            f"Cannot tell what the model's outputs mean. {_describe(scores, output_ops)} "
            "Say which with --outputs logits, probabilities or log-probabilities."
        )
    if shown and (
        stated in (None, shown.kind) or (not is_independent and {stated, shown.kind} == {"logits", "log-probabilities"})
    ):
        return replace(shown, multi_label=multi_label)
    may_be_stated = not shown or shown.kind == "logits"
    output_format = _as_stated(scores, output_ops, str(stated), is_independent) if may_be_stated else None
    if output_format is None:
        raise ExportError(f"The model's outputs cannot be {stated}, as --outputs says. {_describe(scores, output_ops)}")
    return replace(output_format, multi_label=multi_label)


def _adds_up_to_one(scores: Floats) -> bool:
    return abs((_constant_total(scores, _SLACK / 50) or 0) - 1) <= _SLACK / 50


def _shown_by_many(scores: Floats, output_ops: OutputOps) -> OutputFormat | None:
    is_layer_output = output_ops.operators <= AFFINE | _RECTIFIERS
    if total := _constant_total(scores, _SLACK / 10 if is_layer_output else _SLACK):
        return next((OutputFormat("probabilities", each) for each in SCALES if abs(total / each - 1) <= _SLACK), None)
    if np.abs(special.logsumexp(scores, axis=1)).max() <= _SLACK:
        return OutputFormat("log-probabilities")
    if output_ops.operators & {"Sigmoid", "HardSigmoid"} and (
        _within(scores, 0, 1) or _is_logarithm(scores, output_ops)
    ):
        raise ExportError(
            "The model gives each class a probability of its own, as a multi-label model does. "
            f"{_describe(scores, output_ops)} Give --multi-label or, if only the highest counts, drop its sigmoid."
        )
    if "Softmax" in output_ops.operators and output_ops.operators & ROUNDING and _within(scores, 0, 1):
        return OutputFormat("probabilities")
    return _logits_if_unbounded(scores, output_ops, is_layer_output)


def _shown_by_one(scores: Floats, output_ops: OutputOps) -> OutputFormat | None:
    rest = output_ops.operators - AFFINE - ROUNDING
    if rest and rest <= SQUASHING and _within(scores, 0, 1):
        return OutputFormat("probabilities")
    if (
        rest in ({"Log", "Sigmoid"}, {"LogSoftmax"})
        and "Sub" not in output_ops.operators
        and _within(scores, -np.inf, 0)
    ):
        return OutputFormat("log-probabilities")
    return _logits_if_unbounded(scores, output_ops, output_ops.operators <= AFFINE)


def _logits_if_unbounded(scores: Floats, output_ops: OutputOps, is_layer_output: bool) -> OutputFormat | None:
    may_be_mixed_probabilities = output_ops.mixes_probabilities and _within(scores, 0, np.inf)
    has_both_signs = scores.min() < -_CLEARLY_BEYOND_ONE and scores.max() > _CLEARLY_BEYOND_ONE
    is_squashed = output_ops.operators & (SQUASHING | {"Exp"})
    is_logits = (is_layer_output and not may_be_mixed_probabilities) or (has_both_signs and not is_squashed)
    return OutputFormat("logits") if is_logits else None


def _as_stated(scores: Floats, output_ops: OutputOps, kind: str, is_independent: bool) -> OutputFormat | None:
    total = _constant_total(scores, _SLACK)
    if kind == "logits":
        is_squashed = output_ops.operators & SQUASHING and _within(scores, 0, np.inf)
        return None if is_squashed and (is_independent or total) else OutputFormat(kind)
    if kind == "log-probabilities":
        return OutputFormat(kind) if _within(scores, -np.inf, 0) else None
    if not is_independent:
        return OutputFormat(kind, total) if total else None
    # A scale above 1 is known only if some score comes near it.
    scales = (each for each in SCALES if _within(scores / each, 0, 1) and (each == 1 or scores.max() > 0.9 * each))
    return next((OutputFormat(kind, scale) for scale in scales), None)


def _constant_total(scores: Floats, slack: float) -> float | None:
    """What every row adds up to, if none is negative and they all agree."""
    totals = scores.sum(axis=1, dtype=float)
    typical = float(np.median(totals))
    is_constant = scores.shape[1] > 1 and typical > 0 and np.abs(totals / typical - 1).max() <= slack
    return typical if is_constant and _within(scores, 0, np.inf) else None


def _is_logarithm(scores: Floats, output_ops: OutputOps) -> bool:
    return "Log" in output_ops.operators and _within(scores, -np.inf, 0)


def _within(scores: Floats, low: float, high: float) -> bool:
    return bool(scores.min() >= low - 2e-3 and scores.max() <= high + 2e-3)


def _describe(scores: Floats, output_ops: OutputOps) -> str:
    totals = scores.sum(axis=1)
    sums = f", and add up to between {totals.min():.3g} and {totals.max():.3g}" * (scores.shape[1] > 1)
    unusual = sorted(output_ops.operators - AFFINE)
    operators = f" Its graph ends in {', '.join(unusual)}." * bool(unusual)
    return f"On varied inputs they run from {scores.min():.3g} to {scores.max():.3g}{sums}.{operators}"
