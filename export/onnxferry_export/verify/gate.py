"""The accuracy gate: may a smaller file stand in for `model.onnx`, and is there enough evidence to prefer it?"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from onnxferry.arrays import Flags, Floats, Indices
from onnxferry.model.metadata import Measurement
from onnxferry.model.tasks import Answers
from onnxferry.model.variants import MAX_DROP
from onnxferry_export.verify.baseline import Baseline
from onnxferry_export.verify.splits import ENOUGH_FOR_GATE

ENOUGH_TO_ESTIMATE = 100
"""Fewer images can miss all the doubtful ones, and then give an interval that is far too narrow."""

_MOST_TOTAL_VARIATION = 0.03
_SIGNIFICANCE = 0.05
_NEGLIGIBLE_CHANGE = 0.03  # In calibrated logits. It moves no probability by 1%.
_LEAST_VIEWS = 2  # Of each image, since views can show more than the images do.
# With few images, a default file may change an eighth as many labels as the model gets wrong, within these bounds.
_CHANGED_PER_MISTAKE, _LEAST_CHANGED, _MOST_CHANGED = 1 / 8, 0.01, 0.02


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

    def interval(self, style: str, step: float) -> str:
        """Rounded outwards, so that it never reads as a certainty."""
        return f"{self.low // step * step:{style}} to {(self.high // step + 1) * step:{style}}"

    def is_far_from(self, limit: float) -> bool:
        """By twice the interval's reach, which allows for looking at it after every round of views."""
        return abs(self.mean - limit) > 2 * (self.high - self.mean)


@dataclass(frozen=True)
class Gate:
    """All logits are those of the gate's images, followed by those of any altered views of them."""

    baseline: Baseline
    count: int
    targets: Answers | None
    labels: Sequence[str]
    max_drop: float = MAX_DROP
    is_held_out: bool = True

    @classmethod
    def like(cls, gate: "Gate") -> Self:
        return cls(*(getattr(gate, field.name) for field in fields(gate)))

    @property
    def allowed_variation(self) -> float:
        return _MOST_TOTAL_VARIATION * self._leniency

    @property
    def has_enough_evidence(self) -> bool:
        """A model is surer of the images that it was trained on, so a few of those hide what a file changes."""
        return self.count >= ENOUGH_FOR_GATE or (self.count >= ENOUGH_TO_ESTIMATE and self.is_held_out)

    def measure(self, logits: Floats) -> Measurement:
        task = self.baseline.task
        answers = task.answers(logits[: self.count])
        accuracy = task.agreement(answers, self.targets) if self.targets is not None and self.is_held_out else None
        return Measurement(self.count, accuracy, task.agreement(answers, self._own_baseline.answers))

    def with_views(self, fp32_logits: Floats) -> Self:
        """With one more view of each image."""
        return replace(self, baseline=replace(self.baseline, logits=np.vstack([self.baseline.logits, fp32_logits])))

    def is_decided(self, logits: Floats) -> bool:
        """Whether more views would leave the verdicts as they are."""
        if not np.isfinite(logits).all():
            return True
        if len(logits) == self.count:
            is_far_off = self.baseline.total_variation(logits) > 1.5 * self.allowed_variation
            return self._hardly_moves(logits) or (is_far_off and self.failure_reason(logits) is not None)
        if len(logits) <= _LEAST_VIEWS * self.count or self.count < ENOUGH_TO_ESTIMATE:
            return False
        limits = [
            (Estimate.of(self.baseline.changes(logits), self.count), self.allowed_variation),
            (Estimate.of(self.baseline.total_variations(logits), self.count), self.allowed_variation),
            (self._loss(logits), self.max_drop),
        ]
        if any(found.mean > limit and found.is_far_from(limit) for found, limit in limits):
            return True
        limits.append((self._changed(logits), self._allowed_by_default))
        return all(found.is_far_from(limit) for found, limit in limits)

    def failure_reason(self, logits: Floats) -> str | None:
        """Why the file that gave `logits` must not ship, with both figures; None if it may."""
        if not np.isfinite(logits).all():
            return "it returns NaN or infinity"
        if self.targets is not None and (reason := self._lost_accuracy(logits[: self.count], self.targets)):
            return reason
        # Many changed answers can cancel out by luck, and would not on other images.
        if (changed := float(self.baseline.changes(logits).mean())) > self.allowed_variation:
            return f"it changes {changed:.1%} of fp32's labels, and {self.allowed_variation:.1%} are allowed"
        if self._can_count_mistakes:
            return None
        if self._assumed_loss(logits) > self.max_drop:
            return f"{self.summary(logits)}, which may be more than {self.max_drop:g}"
        if (moved := self.baseline.total_variation(logits)) > self.allowed_variation:
            return (
                f"its probabilities differ from fp32's by {moved:.1%} on average, "
                f"and {self.count:,} images are evidence for no more than {self.allowed_variation:.1%}"
            )
        return None

    def reason_not_default(self, logits: Floats) -> str | None:
        """Why a file that has passed is not to be run unless it is asked for; None if it may be."""
        if not self.has_enough_evidence:
            kind = "" if self.is_held_out else " that may have been trained on"
            return f"{self.count:,} images{kind} are too few to show that it keeps the accuracy"
        if self.count >= ENOUGH_FOR_GATE:
            return None
        if (changed := self._changed(logits).mean) > (allowed := self._allowed_by_default):
            return f"it would change {changed:.1%} of the labels, and with so few images {allowed:.1%} are allowed"
        return None

    def summary(self, logits: Floats) -> str:
        changed, loss = self._changed(logits), self._loss(logits)
        views = f" and {len(logits) - self.count:,} altered views" * (len(logits) > self.count)
        return (
            f"as estimated from {self.count:,} images{views}, it changes {changed.mean:.1%} of fp32's labels "
            f"({changed.interval('.1%', 0.001)}) and loses {loss.mean:.2f} points ({loss.interval('.2f', 0.01)})"
        )

    @property
    def _leniency(self) -> float:
        return max(1, self.max_drop / MAX_DROP)

    @property
    def _allowed_by_default(self) -> float:
        mistakes = self._own_baseline.expected_mistakes / 100
        return self._leniency * float(np.clip(_CHANGED_PER_MISTAKE * mistakes, _LEAST_CHANGED, _MOST_CHANGED))

    @property
    def _can_count_mistakes(self) -> bool:
        return self.targets is not None and self.count >= ENOUGH_FOR_GATE

    @cached_property
    def _own_baseline(self) -> Baseline:
        return replace(self.baseline, logits=self.baseline.logits[: self.count])

    def _hardly_moves(self, logits: Floats) -> bool:
        """Every logit is so near that no view, however doubtful, could tell the file apart."""
        changes = 2 * np.abs(self.baseline.task.centred(logits - self.baseline.logits))
        return bool(changes.max() < _NEGLIGIBLE_CHANGE * self.baseline.temperature)

    def _loss(self, logits: Floats) -> Estimate:
        return Estimate.of(self.baseline.drops(logits), self.count)

    def _assumed_loss(self, logits: Floats) -> float:
        return self._loss(logits).high

    def _changed(self, logits: Floats) -> Estimate:
        """For small errors, the probability that moves is the chance that a label changes, and it varies less."""
        return Estimate.of((self.baseline.changes(logits) + self.baseline.total_variations(logits)) / 2, self.count)

    def _right(self, logits: Floats, targets: Answers) -> tuple[Flags, Flags]:
        """Which images fp32 gets right, and which the file does."""
        task = self.baseline.task
        return task.same(self._own_baseline.answers, targets), task.same(task.answers(logits[: self.count]), targets)

    def _lost_accuracy(self, logits: Floats, targets: Answers) -> str | None:
        was_right, is_right = self._right(logits, targets)
        lost, gained = (was_right & ~is_right).sum(), (is_right & ~was_right).sum()
        net = int(lost - gained)
        # By chance alone, a changed answer is as likely to be a gain as a loss.
        is_measured = self._can_count_mistakes or _by_chance(lost, gained) < _SIGNIFICANCE
        if is_measured and 100 * net > self.max_drop * len(targets):
            if not self.is_held_out:
                return (
                    f"it adds {net:,} mistakes to fp32's on {len(targets):,} images, more than {self.max_drop:g} points"
                )
            return (
                f"its accuracy is {is_right.mean():.2%} against fp32's {was_right.mean():.2%} "
                f"on {len(targets):,} images, more than {self.max_drop:g} points lower"
            )
        return self._lost_class(logits, targets)

    def _lost_class(self, logits: Floats, targets: Answers) -> str | None:
        task, original, classes = self.baseline.task, self._own_baseline.answers, len(self.labels)
        count, _, before = task.class_counts(original, targets, classes)
        lost, gained = task.class_changes(original, task.answers(logits[: self.count]), targets, classes)
        beyond_chance = _by_chance(lost, gained) < _SIGNIFICANCE / max(1, int(np.count_nonzero(count)))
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


class BudgetGate(Gate):
    """For the file whose speed or size a model was chosen for. It gets the benefit of the doubt, and runs."""

    @property
    def allowed_variation(self) -> float:
        return 2 * super().allowed_variation

    def reason_not_default(self, logits: Floats) -> None:
        return None

    def _assumed_loss(self, logits: Floats) -> float:
        return self._loss(logits).low


class AccuracyGate(Gate):
    """For a file that was trained for its format. It owes `model.onnx` its accuracy, and not its very labels."""

    def is_decided(self, logits: Floats) -> bool:
        return True

    def failure_reason(self, logits: Floats) -> str | None:
        assert self.targets is not None
        if not np.isfinite(logits).all():
            return "it returns NaN or infinity"
        was_right, is_right = self._right(logits, self.targets)
        if Estimate.of(100 * (was_right.astype(np.float32) - is_right), self.count).low > self.max_drop:
            return f"{self.summary(logits)}: lower by more than {self.max_drop:g} points, and beyond chance"
        return self._lost_class(logits, self.targets)

    def summary(self, logits: Floats) -> str:
        assert self.targets is not None
        was_right, is_right = self._right(logits, self.targets)
        if not self.is_held_out:
            return f"it adds {was_right.sum() - is_right.sum():,} mistakes to model.onnx's on {self.count:,} images"
        return f"it gets {is_right.mean():.1%} of {self.count:,} images right, and model.onnx {was_right.mean():.1%}"


def _by_chance(lost: Indices, gained: Indices) -> Floats:
    """The sign test."""
    return np.asarray(stats.binom.sf(lost - 1, lost + gained, 0.5))
