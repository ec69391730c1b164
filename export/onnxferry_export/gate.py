"""The accuracy gate: may a smaller file stand in for `model.onnx`, and is there enough evidence to prefer it?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import stats

from onnxferry.arrays import Floats, Indices, softmax
from onnxferry.metadata import Measurement
from onnxferry_export.evidence import ENOUGH_FOR_GATE

DEFAULT_MAX_DROP = 0.5

_MOVED_PROBABILITY = 0.03
_SIGNIFICANCE = 0.05
_ENOUGH_TO_VOUCH = 100
# With few images, a default file may change an eighth as many labels as the model gets wrong, within these bounds.
_CHANGED_PER_MISTAKE, _LEAST_CHANGED, _MOST_CHANGED = 1 / 8, 0.01, 0.02


@dataclass(frozen=True)
class Baseline:
    """What `model.onnx` says about some images, to hold another file against."""

    logits: Floats
    temperature: float

    @property
    def expected_mistakes(self) -> float:
        """In points, if its confidence is right."""
        return 100 * float(np.mean(1 - self._probabilities(self.logits).max(axis=1)))

    def expected_drop(self, logits: Floats) -> float:
        return float(self.drops(logits).mean())

    def moved_probability(self, logits: Floats) -> float:
        return float(self.movements(logits).mean())

    def changes(self, logits: Floats) -> Floats:
        """1 for each image that gets another label."""
        return np.asarray(logits.argmax(axis=1) != self.logits.argmax(axis=1), np.float32)

    def drops(self, logits: Floats) -> Floats:
        """The points of accuracy that each changed label would cost, if fp32's confidence is right.

        It needs no labels, and varies far less from sample to sample than a count of mistakes.
        """
        probabilities = self._probabilities(self.logits)
        chosen = np.take_along_axis(probabilities, logits.argmax(axis=1)[:, None], axis=1)[:, 0]
        return np.asarray(100 * (probabilities.max(axis=1) - chosen))

    def movements(self, logits: Floats) -> Floats:
        """The share of each image's probability that goes to other classes."""
        return np.asarray(np.abs(self._probabilities(logits) - self._probabilities(self.logits)).sum(axis=1) / 2)

    def _probabilities(self, logits: Floats) -> Floats:
        return softmax(logits / np.float32(self.temperature))


class Estimate(NamedTuple):
    """A mean, with its 90% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats, images: int) -> "Estimate":
        """`values` has every image, then every image's first view, and so on. An image's views are not independent."""
        by_image = values.reshape(-1, images).mean(axis=0, dtype=float)
        mean = float(by_image.mean())
        reach = float(stats.t.isf(_SIGNIFICANCE, images - 1) * stats.sem(by_image)) if images > 1 else 0.0
        return cls(mean, max(0.0, mean - reach), mean + reach)


@dataclass(frozen=True)
class Gate:
    """All logits are those of the gate's images, followed by those of any altered views of them."""

    baseline: Baseline
    count: int
    targets: Indices | None
    labels: Sequence[str]
    max_drop: float = DEFAULT_MAX_DROP
    is_held_out: bool = True

    @property
    def allowed_movement(self) -> float:
        return _MOVED_PROBABILITY * self._leniency

    @property
    def can_vouch(self) -> bool:
        """A model is surer of the images that it was trained on, so a few of those hide what a file changes."""
        return self.count >= ENOUGH_FOR_GATE or (self.count >= _ENOUGH_TO_VOUCH and self.is_held_out)

    def measure(self, logits: Floats) -> Measurement:
        chosen = logits[: self.count].argmax(axis=1)
        accuracy = float(np.mean(chosen == self.targets)) if self.targets is not None and self.is_held_out else None
        return Measurement(self.count, accuracy, float(np.mean(chosen == self._original_labels)))

    def early_objection(self, own_logits: Floats) -> str | None:
        """For a file that is so far off on the images themselves that their views cannot save it."""
        alone = replace(self, baseline=self._without_views)
        is_near = alone.baseline.moved_probability(own_logits) <= 1.5 * self.allowed_movement
        return None if is_near else alone.objection(own_logits)

    def objection(self, logits: Floats) -> str | None:
        """Why the file that gave `logits` must not ship, with both figures; None if it may."""
        if not np.isfinite(logits).all():
            return "it returns NaN or infinity"
        if self.targets is not None and (reason := self._lost_accuracy(logits[: self.count], self.targets)):
            return reason
        # Many changed answers can cancel out by luck, and would not on other images.
        if (changed := float(self.baseline.changes(logits).mean())) > self.allowed_movement:
            return f"it changes {changed:.1%} of fp32's labels, and {self.allowed_movement:.1%} are allowed"
        if self._can_count_mistakes:
            return None
        if self._loss(logits).high > self.max_drop:
            return f"{self.summary(logits)}, which may be more than {self.max_drop:g}"
        if (moved := self.baseline.moved_probability(logits)) > self.allowed_movement:
            return (
                f"its probabilities differ from fp32's by {moved:.1%} on average, "
                f"and {self.count:,} images are evidence for no more than {self.allowed_movement:.1%}"
            )
        return None

    def doubt(self, logits: Floats) -> str | None:
        """Why a file that has passed is not to be run unless it is asked for; None if it may be."""
        if not self.can_vouch:
            kind = "" if self.is_held_out else " that may have been trained on"
            return f"{self.count:,} images{kind} are too few to show that it keeps the accuracy"
        if self.count >= ENOUGH_FOR_GATE:
            return None
        mistakes = self._without_views.expected_mistakes / 100
        allowed = self._leniency * float(np.clip(_CHANGED_PER_MISTAKE * mistakes, _LEAST_CHANGED, _MOST_CHANGED))
        if (changed := self._changed(logits).mean) > allowed:
            return f"it would change {changed:.1%} of the labels, and with so few images {allowed:.1%} are allowed"
        return None

    def summary(self, logits: Floats) -> str:
        changed, loss = self._changed(logits), self._loss(logits)
        views = f" and {len(logits) - self.count:,} altered views" * (len(logits) > self.count)
        return (
            f"by {self.count:,} images{views}, it changes {changed.mean:.1%} of fp32's labels "
            f"({changed.low:.1%} to {changed.high:.1%}) "
            f"and loses {loss.mean:.2f} points ({loss.low:.2f} to {loss.high:.2f})"
        )

    @property
    def _leniency(self) -> float:
        return max(1, self.max_drop / DEFAULT_MAX_DROP)

    @property
    def _can_count_mistakes(self) -> bool:
        return self.targets is not None and self.count >= ENOUGH_FOR_GATE

    @property
    def _original_labels(self) -> Indices:
        return np.asarray(self._without_views.logits.argmax(axis=1))

    @property
    def _without_views(self) -> Baseline:
        return Baseline(self.baseline.logits[: self.count], self.baseline.temperature)

    def _loss(self, logits: Floats) -> Estimate:
        return Estimate.of(self.baseline.drops(logits), self.count)

    def _changed(self, logits: Floats) -> Estimate:
        """For small errors, the probability that moves is the chance that a label changes, and it varies less."""
        return Estimate.of((self.baseline.changes(logits) + self.baseline.movements(logits)) / 2, self.count)

    def _lost_accuracy(self, logits: Floats, targets: Indices) -> str | None:
        was_right, is_right = self._original_labels == targets, logits.argmax(axis=1) == targets
        count, before, lost, gained = (
            np.bincount(targets[rows], minlength=len(self.labels))
            for rows in (slice(None), was_right, was_right & ~is_right, is_right & ~was_right)
        )
        net = int(lost.sum() - gained.sum())
        # By chance alone, a changed answer is as likely to be a gain as a loss.
        is_measured = self._can_count_mistakes or _by_chance(lost.sum(), gained.sum()) < _SIGNIFICANCE
        if is_measured and 100 * net > self.max_drop * len(targets):
            if not self.is_held_out:
                return (
                    f"it adds {net:,} mistakes to fp32's on {len(targets):,} images, more than {self.max_drop:g} points"
                )
            return (
                f"its accuracy is {is_right.mean():.2%} against fp32's {was_right.mean():.2%} "
                f"on {len(targets):,} images, more than {self.max_drop:g} points lower"
            )
        beyond_chance = _by_chance(lost, gained) < _SIGNIFICANCE / np.count_nonzero(count)
        # That test cannot see a class of a few images vanish.
        vanishing = (lost - gained >= 2) & (2 * (lost - gained) >= before)
        for index in np.flatnonzero(beyond_chance | vanishing).tolist():
            label, fewer = self.labels[index], lost[index] - gained[index]
            if not self.is_held_out:
                return f"it adds {fewer:,} mistakes to fp32's on {count[index]:,} images of {label!r}"
            return (
                f"its recall of {label!r} is {(before[index] - fewer) / count[index]:.1%} "
                f"against fp32's {before[index] / count[index]:.1%} on {count[index]:,} images"
            )
        return None


def _by_chance(lost: Indices, gained: Indices) -> Floats:
    """The sign test."""
    return np.asarray(stats.binom.sf(lost - 1, lost + gained, 0.5))
