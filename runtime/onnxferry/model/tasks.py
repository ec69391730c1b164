"""What a model's logits mean: how they become answers, and how answers are scored and compared.

An image's answer, like its target, is a class's number or a row of flags, one for each tag. What training needs also
takes PyTorch's tensors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Flags, Floats, Indices

Answers: TypeAlias = NDArray[Any]


class ClassCounts(NamedTuple):
    """One number a class."""

    images: Indices
    answers: Indices
    right: Indices

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        present = self.images > 0
        return float(np.mean(self.right[present] / self.images[present])) if present.any() else 0.0

    @property
    def f1(self) -> NDArray[np.float64]:
        return np.asarray(2 * self.right / np.maximum(1, self.images + self.answers))


class Task(ABC):
    is_multi_label: ClassVar[bool]

    @abstractmethod
    def answers(self, logits: Any) -> Any: ...

    @abstractmethod
    def log_odds(self, logits: Floats) -> Floats:
        """Scores in the order of the probabilities, which unlike those do not saturate."""

    @abstractmethod
    def classes_in(self, answer: Any) -> list[int]:
        """For one image."""

    @abstractmethod
    def probabilities(self, logits: Floats, temperature: float = 1.0) -> Floats: ...

    @abstractmethod
    def listed_probabilities(self, logits: Floats, temperature: float) -> list[float]:
        """For one image."""

    @abstractmethod
    def likelihood(self, probabilities: Floats, answers: Answers) -> Floats:
        """The chance that each of `answers` is right."""

    @abstractmethod
    def total_variation(self, probabilities: Floats, others: Floats) -> Floats:
        """The share of each image's probability that goes to other answers."""

    @abstractmethod
    def centred(self, logits: Any) -> Any:
        """Without any part that changes no probability."""

    @abstractmethod
    def losses(self, logits: Any, targets: Any, smoothing: float = 0.0) -> Any:
        """Each row's cross-entropy, for tensors alone."""

    @abstractmethod
    def divergences(self, logits: Any, wanted: Any) -> Any:
        """Each row's Kullback-Leibler divergence from the `wanted` logits, for tensors alone."""

    @abstractmethod
    def same(self, answers: Any, others: Any) -> Any:
        """Against the targets, which answers are right; against another file's, which agree."""

    @abstractmethod
    def counts(self, answers: Answers, classes: int) -> Indices:
        """How many of them have each class."""

    @abstractmethod
    def shared(self, answers: Answers, others: Answers) -> Answers:
        """What the two have in common, for `counts`."""

    @abstractmethod
    def memberships(self, targets: Answers) -> tuple[Indices, Indices]:
        """Each pair of an image and a class that it has."""

    @abstractmethod
    def mistaken(self, answers: Answers, targets: Answers) -> tuple[Indices, Indices]:
        """Each pair of an image and a class that is missed in it, or a tag that is wrongly given to it."""

    @abstractmethod
    def strata(self, targets: Answers) -> Indices:
        """A number for each image, by which a sample can keep the rare classes."""

    @abstractmethod
    def renumbered(self, targets: Answers, positions: Indices, classes: int) -> tuple[Answers, Flags]:
        """With each class at its place in `positions`, or gone if that is -1, and which images are still labelled."""

    @abstractmethod
    def merit(self, counts: ClassCounts) -> float:
        """One figure by which to choose between models, in which each class counts alike."""

    def names(self, answer: Any, labels: Sequence[str]) -> str:
        return "; ".join(labels[index] for index in self.classes_in(answer)) or "no tag"

    def confidence(self, logits: Floats, temperature: float) -> Floats:
        """The chance that the whole of each answer is right."""
        return self.likelihood(self.probabilities(logits, temperature), self.answers(logits))

    def familiarity(self, logits: Floats) -> Floats:
        """Low for an image that is unlike every class."""
        return np.asarray(logits.max(axis=-1))

    def agreement(self, answers: Answers, others: Answers) -> float:
        """The share that are the `same`."""
        return float(self.same(answers, others).mean())

    def class_counts(self, answers: Answers, targets: Answers, classes: int) -> ClassCounts:
        return ClassCounts(*(self.counts(each, classes) for each in (targets, answers, self.shared(answers, targets))))

    def class_changes(self, old: Answers, new: Answers, targets: Answers, classes: int) -> tuple[Indices, Indices]:
        """In each class, the images that only the `old` answers find, and those that only the `new` ones do."""
        found_before, found = (self.counts(self.shared(each, targets), classes) for each in (old, new))
        both = self.counts(self.shared(self.shared(old, new), targets), classes)
        return found_before - both, found - both


@dataclass(frozen=True)
class SingleLabel(Task):
    """One class to an image."""

    is_multi_label = False

    def answers(self, logits: Any) -> Any:
        return logits.argmax(-1)

    def log_odds(self, logits: Floats) -> Floats:
        return logits

    def classes_in(self, answer: Any) -> list[int]:
        return [int(answer)]

    def probabilities(self, logits: Floats, temperature: float = 1.0) -> Floats:
        powers: Floats = np.exp((logits - logits.max(axis=-1, keepdims=True)) / np.float32(temperature))
        powers /= powers.sum(axis=-1, keepdims=True)
        return powers

    def listed_probabilities(self, logits: Floats, temperature: float) -> list[float]:
        """For a small model, NumPy would take longer."""
        largest = max(values := logits.tolist())
        total = sum(odds := [math.exp((value - largest) / temperature) for value in values])
        return [each / total for each in odds]

    def likelihood(self, probabilities: Floats, answers: Answers) -> Floats:
        return np.take_along_axis(probabilities, answers[:, None], axis=1)[:, 0]

    def total_variation(self, probabilities: Floats, others: Floats) -> Floats:
        return np.asarray(np.abs(probabilities - others).sum(axis=1) / 2)

    def centred(self, logits: Any) -> Any:
        return logits - logits.mean(-1)[..., None]

    def losses(self, logits: Any, targets: Any, smoothing: float = 0.0) -> Any:
        logs = logits.log_softmax(1)
        own = logs.gather(1, targets[:, None])[:, 0]
        return -own.lerp(logs.mean(1), smoothing) if smoothing else -own

    def divergences(self, logits: Any, wanted: Any) -> Any:
        return (wanted.softmax(1) * (wanted.log_softmax(1) - logits.log_softmax(1))).sum(1)

    def same(self, answers: Any, others: Any) -> Any:
        return answers == others

    def counts(self, answers: Answers, classes: int) -> Indices:
        return np.bincount(answers[answers >= 0], minlength=classes)

    def shared(self, answers: Answers, others: Answers) -> Answers:
        return np.where(answers == others, answers, -1)

    def memberships(self, targets: Answers) -> tuple[Indices, Indices]:
        return np.arange(len(targets)), targets

    def mistaken(self, answers: Answers, targets: Answers) -> tuple[Indices, Indices]:
        return np.flatnonzero(answers != targets), targets[answers != targets]

    def strata(self, targets: Answers) -> Indices:
        return targets

    def renumbered(self, targets: Answers, positions: Indices, classes: int) -> tuple[Answers, Flags]:
        return positions[targets], positions[targets] >= 0

    def merit(self, counts: ClassCounts) -> float:
        return counts.balanced_accuracy


@dataclass(frozen=True)
class MultiLabel(Task):
    """Any number of tags to an image.

    A tag's probability is the sigmoid of its logit times its scale, plus its offset. Each field has one number for each
    tag or, before calibration, one for all.
    """

    scales: Sequence[float] = (1.0,)
    offsets: Sequence[float] = (0.0,)
    thresholds: Sequence[float] = (0.5,)

    is_multi_label = True

    def __post_init__(self) -> None:
        scales, _, thresholds = self._calibration
        if not (
            np.isfinite(self._calibration).all() and scales.min() > 0 and 0 < thresholds.min() <= thresholds.max() < 1
        ):
            raise ValueError("its calibration is out of range")

    @cached_property
    def _calibration(self) -> Floats:
        return np.array([self.scales, self.offsets, self.thresholds], np.float32)

    def answers(self, logits: Any) -> Any:
        return logits >= 0 if self == MULTI_LABEL else self.probabilities(logits) >= self._calibration[2]

    def log_odds(self, logits: Floats) -> Floats:
        return np.asarray(logits * self._calibration[0] + self._calibration[1])

    def classes_in(self, answer: Any) -> list[int]:
        return list(np.flatnonzero(answer).tolist())

    def probabilities(self, logits: Floats, temperature: float = 1.0) -> Floats:
        return np.asarray(np.exp(-np.logaddexp(0, -self.log_odds(logits))))

    def listed_probabilities(self, logits: Floats, temperature: float) -> list[float]:
        return list(self.probabilities(logits).tolist())

    def likelihood(self, probabilities: Floats, answers: Answers) -> Floats:
        return np.asarray(np.where(answers, probabilities, 1 - probabilities).prod(axis=1))

    def total_variation(self, probabilities: Floats, others: Floats) -> Floats:
        return np.asarray(1 - (1 - np.abs(probabilities - others)).prod(axis=1))

    def centred(self, logits: Any) -> Any:
        return logits

    def losses(self, logits: Any, targets: Any, smoothing: float = 0.0) -> Any:
        wanted = (1 - smoothing) * targets.to(logits.dtype) + smoothing / logits.shape[1]
        return (logits.logaddexp(logits.new_zeros(())) - wanted * logits).sum(1)

    def divergences(self, logits: Any, wanted: Any) -> Any:
        return self.losses(logits, wanted.sigmoid()) - self.losses(wanted, wanted.sigmoid())

    def same(self, answers: Any, others: Any) -> Any:
        return (answers == others).all(-1)

    def counts(self, answers: Answers, classes: int) -> Indices:
        return np.asarray(answers.sum(axis=0))

    def shared(self, answers: Answers, others: Answers) -> Answers:
        return np.asarray(answers & others)

    def memberships(self, targets: Answers) -> tuple[Indices, Indices]:
        rows, tags = np.nonzero(targets)
        return rows, tags

    def mistaken(self, answers: Answers, targets: Answers) -> tuple[Indices, Indices]:
        return self.memberships(answers != targets)

    def strata(self, targets: Answers) -> Indices:
        """Each image's rarest tag. One with none gets the number after the last."""
        by_rarity = np.argsort(targets.sum(axis=0), kind="stable")
        return np.where(targets.any(axis=1), by_rarity[targets[:, by_rarity].argmax(axis=1)], len(by_rarity))

    def renumbered(self, targets: Answers, positions: Indices, classes: int) -> tuple[Answers, Flags]:
        moved = np.zeros((len(targets), classes), bool)
        moved[:, positions[positions >= 0]] = targets[:, positions >= 0]
        return moved, np.ones(len(targets), bool)

    def merit(self, counts: ClassCounts) -> float:
        return float(counts.f1.mean())


SINGLE_LABEL, MULTI_LABEL = SingleLabel(), MultiLabel()


def task_for(multi_label: bool) -> Task:
    return MULTI_LABEL if multi_label else SINGLE_LABEL


def task_of(targets: Any) -> Task:
    """The task that has targets, or answers, like these."""
    return task_for(targets.ndim == 2)
