"""What a model's logits mean: how they become answers, and how answers are scored and compared."""

import math
from typing import Any, NamedTuple

import numpy as np

from onnxferry.arrays import Flags, Floats, Indices


class ClassCounts(NamedTuple):
    """One number a class."""

    images: Indices
    answers: Indices
    right: Indices

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        present = self.images > 0
        return float(np.mean(self.right[present] / self.images[present]))


class SingleLabel:
    """One class to an image. `answers` and `losses` also take PyTorch's tensors."""

    def answers(self, logits: Any) -> Any:
        """The class of each row."""
        return logits.argmax(-1)

    def probabilities(self, logits: Floats, temperature: float = 1.0) -> Floats:
        powers: Floats = np.exp((logits - logits.max(axis=-1, keepdims=True)) / np.float32(temperature))
        powers /= powers.sum(axis=-1, keepdims=True)
        return powers

    def odds(self, logits: list[float], temperature: float) -> list[float]:
        """For one image, each class's probability over the best one's. For a small model, NumPy would take longer."""
        largest = max(logits)
        return [math.exp((logit - largest) / temperature) for logit in logits]

    def confidence(self, logits: Floats, temperature: float) -> Floats:
        return np.asarray(self.probabilities(logits, temperature).max(axis=-1))

    def familiarity(self, logits: Floats) -> Floats:
        """Low for an image that is unlike every class."""
        return np.asarray(logits.max(axis=-1))

    def losses(self, logits: Any, targets: Any, smoothing: float = 0.0) -> Any:
        """Each row's cross-entropy, for tensors alone."""
        logs = logits.log_softmax(1)
        own = logs.gather(1, targets[:, None])[:, 0]
        return -own.lerp(logs.mean(1), smoothing) if smoothing else -own

    def same(self, answers: Indices, others: Indices) -> Flags:
        """Against the targets, which answers are right; against another file's, which agree."""
        return np.asarray(answers == others)

    def agreement(self, answers: Indices, others: Indices) -> float:
        """The share that are the `same`."""
        return float(self.same(answers, others).mean())

    def class_counts(self, answers: Indices, targets: Indices, classes: int) -> ClassCounts:
        right = targets[answers == targets]
        return ClassCounts(*(np.bincount(indices, minlength=classes) for indices in (targets, answers, right)))

    def total_variation(self, probabilities: Floats, others: Floats) -> Floats:
        """The share of each image's probability that goes to other classes."""
        return np.asarray(np.abs(probabilities - others).sum(axis=1) / 2)

    def expected_drop(self, probabilities: Floats, answers: Indices) -> Floats:
        """How much less likely each of `answers` is to be right than the likeliest class."""
        chosen = np.take_along_axis(probabilities, answers[:, None], axis=1)[:, 0]
        return np.asarray(probabilities.max(axis=1) - chosen)


Task = SingleLabel
SINGLE_LABEL = SingleLabel()
