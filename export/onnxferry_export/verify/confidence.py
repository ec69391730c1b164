"""Calibrate a file's confidence, and set the level below which an image counts as unfamiliar."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special, stats

from onnxferry.arrays import Floats, Indices
from onnxferry.model.metadata import ModelInfo
from onnxferry.model.tasks import SINGLE_LABEL, task_of
from onnxferry_export.verify.splits import ExportSplits
from onnxferry_export.verify.tag_calibration import calibrated_tags

FLAGGED_SHARE = 0.01
"""The share of familiar images that the threshold is set to flag."""

_ENOUGH_FOR_QUANTILE = 100
_ENOUGH_TO_FLAG = 30
_MISTAKES_IF_NOT_MEMORISED = 0.03


def fit_temperature(logits: Floats, targets: Indices, is_held_out: bool = True) -> float:
    """The divisor of the logits that makes the validation labels likeliest."""
    # One imagined mistake, so that a flawless validation run does not claim certainty.
    doubt = 1 / (len(targets) + 2)
    rows = np.arange(len(targets))
    others = logits.copy()
    others[rows, targets] = -np.inf
    rivals = others.argmax(axis=1)

    def loss(log_temperature: float) -> float:
        logs = special.log_softmax(logits / np.float32(np.exp(log_temperature)), axis=1)
        return float(-np.mean((1 - doubt) * logs[rows, targets] + doubt * logs[rows, rivals], dtype=float))

    # Images that the weights have learned by heart are no reason for more confidence.
    may_sharpen = (
        is_held_out or 1 - SINGLE_LABEL.agreement(SINGLE_LABEL.answers(logits), targets) >= _MISTAKES_IF_NOT_MEMORISED
    )
    temperature = float(np.exp(optimize.minimize_scalar(loss, bounds=(-5, 10), method="bounded").x))
    return temperature if may_sharpen else max(1.0, temperature)


def unfamiliar_threshold(logits: Floats) -> float | None:
    largest = SINGLE_LABEL.familiarity(logits).astype(float)
    if len(largest) >= _ENOUGH_FOR_QUANTILE:
        return float(np.quantile(largest, FLAGGED_SHARE, method="weibull"))
    if len(largest) < 2:
        return None
    # Too few to show the tail, so take it from their spread.
    reach = stats.t.ppf(FLAGGED_SHARE, len(largest) - 1) * np.sqrt(1 + 1 / len(largest))
    return float(min(largest.min(), largest.mean() + reach * largest.std(ddof=1)))


def unfamiliar_notes(splits: ExportSplits) -> list[str]:
    if (
        splits.targets is None
        or task_of(splits.targets).is_multi_label
        or not 2 <= len(splits.targets) < _ENOUGH_TO_FLAG
    ):
        return []
    return [
        f"`unfamiliar` will miss many pictures of other things: its threshold rests on {len(splits.targets)} images."
    ]


def with_calibrated_confidence(info: ModelInfo, logits: Floats, splits: ExportSplits) -> ModelInfo:
    """`logits` start with those of the gate's images."""
    if splits.targets is None:
        return info
    own = logits[: len(splits.targets)]
    if info.task.is_multi_label:
        # A smaller file keeps the thresholds with which it passed the gate.
        is_first = info.validation is None
        return replace(info, task=calibrated_tags(own, splits.targets, splits.is_held_out)) if is_first else info
    temperature = fit_temperature(own, splits.targets, splits.is_held_out)
    return replace(info, temperature=temperature, unfamiliar_below=unfamiliar_threshold(own))
