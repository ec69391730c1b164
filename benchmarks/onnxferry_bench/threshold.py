"""The confidence above which a model's answers are right as often as an app needs."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from onnxferry.arrays import Flags, Floats, Indices
from onnxferry.errors import SettingError
from onnxferry.model.ranking import PrecisionCurve
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.intervals import Z_95_ONE_SIDED, interval_of, wilson

_STEPS = 10**6
"""A threshold has six decimals, so that the one that is printed is the one that was measured."""


@dataclass(frozen=True)
class Threshold:
    """All but `confidence` and `chosen_on` come from images that had no part in the choice."""

    confidence: float
    chosen_on: int
    measured_on: int
    precision: float
    precision_interval: tuple[float, float]
    coverage: float
    """The share of the images that reach `confidence`."""
    coverage_interval: tuple[float, float]


@dataclass(frozen=True)
class ThresholdSearch:
    target: float
    threshold: Threshold | None = None
    images_needed: int | None = None
    """If there were too few to tell. With neither, even the surest answers are not right that often."""

    @property
    def verdict(self) -> str:
        target = f"{100 * self.target:g}%"
        if self.images_needed:
            return (
                f"Too few images to show a precision of {target}: it takes about {self.images_needed:,} like these, "
                "or more if mistakes turn up among the surest answers."
            )
        if not self.threshold:
            return f"No threshold gives a precision of {target}: even the surest answers are wrong more often."
        if self.threshold.precision_interval[1] < self.target:
            return f"The threshold fell short of {target} on the other images: do not rely on it."
        return (
            f"For a precision of {target}, accept answers with a confidence of {self.threshold.confidence:g} or more."
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def find_threshold(evaluation: Evaluation, target: float) -> ThresholdSearch:
    if evaluation.task.is_multi_label:
        raise SettingError(
            "--target-precision is for a model with one label to an image. Each tag has its own threshold."
        )
    if evaluation.seen:
        raise SettingError(
            f"--target-precision needs new images, or its threshold would be too low. {evaluation.provenance}"
        )
    identities = evaluation.samples.identities
    is_first = _first_half(identities.fingerprints["digest"], identities.families)
    return search(evaluation.confidence, evaluation.is_right, is_first, target)


def search(confidence: Floats, is_right: Flags, chooses: Flags, target: float) -> ThresholdSearch:
    """Take the lowest threshold at which the images that `chooses` marks show `target`, and try it on the others."""
    steps = np.floor(confidence.astype(np.float64) * _STEPS)
    curve = PrecisionCurve.of(steps[chooses], is_right[chooses])
    shown = curve.levels[wilson(curve.precision, curve.kept, Z_95_ONE_SIDED)[0] >= target]
    accepted = is_right[~chooses & (steps >= shown.min(initial=np.inf))]
    if not len(accepted):
        return ThresholdSearch(target, images_needed=_images_needed(steps, is_right, target))
    others, right = int((~chooses).sum()), float(accepted.mean())
    coverage = len(accepted) / others
    measured = (right, interval_of(right, len(accepted)), coverage, interval_of(coverage, others))
    return ThresholdSearch(target, Threshold(float(shown.min()) / _STEPS, int(chooses.sum()), others, *measured))


def _images_needed(steps: Any, is_right: Flags, target: float) -> int | None:
    """If more images kept these rates. Half of them would choose."""
    curve = PrecisionCurve.of(steps, is_right)
    kept, precision = curve.kept, curve.precision
    above = precision > target
    if not above.any():
        return None
    to_keep = Z_95_ONE_SIDED**2 * target * (1 - target) / (precision[above] - target) ** 2
    needed = max(2 * len(steps) * (to_keep / kept[above]).min(), 1.5 * len(steps))
    unit = 10 ** max(0, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / unit) * unit)


def _first_half(digests: Any, families: Indices) -> Flags:
    """Copies and group mates stay on one side. The order comes from the pixels, so names and labels have no part."""
    _, first, family_of = np.unique(families[order := np.argsort(digests)], return_index=True, return_inverse=True)
    is_first = np.empty(len(order), bool)
    is_first[order] = (first.argsort().argsort() % 2 == 0)[family_of]
    return is_first
