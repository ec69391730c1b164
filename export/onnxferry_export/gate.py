"""The accuracy gate: may a smaller file stand in for `model.onnx`?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from onnxferry.arrays import Floats, Indices, softmax
from onnxferry.metadata import Measurement
from onnxferry_export.evidence import ENOUGH_FOR_GATE

DEFAULT_MAX_DROP = 0.5

_MOVED_PROBABILITY = 0.03
_SIGNIFICANCE = 0.05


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
        """The points of accuracy that the changed labels would cost, if fp32's confidence is right.

        It needs no labels, and varies far less from sample to sample than a count of mistakes.
        """
        probabilities = self._probabilities(self.logits)
        chosen = np.take_along_axis(probabilities, logits.argmax(axis=1)[:, None], axis=1)[:, 0]
        return 100 * float(np.mean(probabilities.max(axis=1) - chosen))

    def moved_probability(self, logits: Floats) -> float:
        """The mean share of an image's probability that goes to other classes."""
        return float(np.abs(self._probabilities(logits) - self._probabilities(self.logits)).sum(axis=1).mean() / 2)

    def _probabilities(self, logits: Floats) -> Floats:
        return softmax(logits / np.float32(self.temperature))


@dataclass(frozen=True)
class Gate:
    baseline: Baseline
    targets: Indices | None
    labels: Sequence[str]
    max_drop: float = DEFAULT_MAX_DROP

    @property
    def has_little_evidence(self) -> bool:
        return self.targets is None or len(self.targets) < ENOUGH_FOR_GATE

    @property
    def caveat(self) -> str:
        images = f"{len(self.baseline.logits):,} {'unlabelled ' * (self.targets is None)}images"
        return (
            f"The gate had only {images}: too few to measure a loss of {self.max_drop:g} points, "
            "so it also required close agreement with fp32."
        )

    @property
    def allowed_movement(self) -> float:
        return _MOVED_PROBABILITY * max(1, self.max_drop / DEFAULT_MAX_DROP)

    def measure(self, logits: Floats) -> Measurement:
        chosen = logits.argmax(axis=1)
        accuracy = None if self.targets is None else float(np.mean(chosen == self.targets))
        return Measurement(len(logits), accuracy, float(np.mean(chosen == self.baseline.logits.argmax(axis=1))))

    def objection(self, logits: Floats) -> str | None:
        """Why the file that gave `logits` must not ship, with both figures; None if it may."""
        if not np.isfinite(logits).all():
            return "it returns NaN or infinity"
        if self.targets is None:
            if (drop := self.baseline.expected_drop(logits)) > self.max_drop:
                agreement = self.measure(logits).agreement
                return f"it agrees with fp32 on {agreement:.1%} of the images, and would lose about {drop:.2f} points"
        elif reason := self._lost_accuracy(logits, self.targets):
            return reason
        # Many changed answers can cancel out by luck, and would not on other images.
        changed = 1 - self.measure(logits).agreement
        if not self.has_little_evidence and changed > self.allowed_movement:
            return f"it changes {changed:.1%} of fp32's labels, and {self.allowed_movement:.1%} are allowed"
        moved = self.baseline.moved_probability(logits)
        if self.has_little_evidence and moved > self.allowed_movement:
            return (
                f"its probabilities differ from fp32's by {moved:.1%} on average, "
                f"and {len(logits):,} images are evidence for no more than {self.allowed_movement:.1%}"
            )
        return None

    def _lost_accuracy(self, logits: Floats, targets: Indices) -> str | None:
        was_right, is_right = self.baseline.logits.argmax(axis=1) == targets, logits.argmax(axis=1) == targets
        if 100 * (int(was_right.sum()) - int(is_right.sum())) > self.max_drop * len(targets):
            return (
                f"its accuracy is {is_right.mean():.2%} against fp32's {was_right.mean():.2%} "
                f"on {len(targets):,} images, more than {self.max_drop:g} points lower"
            )
        count, before, lost, gained = (
            np.bincount(targets[rows], minlength=len(self.labels))
            for rows in (slice(None), was_right, was_right & ~is_right, is_right & ~was_right)
        )
        # By chance alone, a changed answer is as likely to be a gain as a loss.
        beyond_chance = stats.binom.sf(lost - 1, lost + gained, 0.5) < _SIGNIFICANCE / np.count_nonzero(count)
        # That test cannot see a class of a few images vanish.
        vanishing = (lost - gained >= 2) & (2 * (lost - gained) >= before)
        for index in np.flatnonzero(beyond_chance | vanishing).tolist():
            after = before[index] - lost[index] + gained[index]
            return (
                f"its recall of {self.labels[index]!r} is {after / count[index]:.1%} "
                f"against fp32's {before[index] / count[index]:.1%} on {count[index]:,} images"
            )
        return None
