"""How far another file's answers are from those of `model.onnx`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxferry.arrays import Floats
from onnxferry.model.tasks import SINGLE_LABEL, Answers, Task


@dataclass(frozen=True)
class Baseline:
    """What `model.onnx` says about some images, to hold another file against."""

    logits: Floats
    temperature: float
    task: Task = SINGLE_LABEL

    @cached_property
    def answers(self) -> Answers:
        return np.asarray(self.task.answers(self.logits))

    @property
    def expected_mistakes(self) -> float:
        """In points, if its confidence is right."""
        return 100 * float(np.mean(1 - self.task.confidence(self.logits, self.temperature)))

    def expected_drop(self, logits: Floats) -> float:
        return float(self.drops(logits).mean())

    def total_variation(self, logits: Floats) -> float:
        return float(self.total_variations(logits).mean())

    def changes(self, logits: Floats) -> Floats:
        """1 for each image that gets another label."""
        return np.asarray(~self.task.same(self.task.answers(logits), self.answers), np.float32)

    def drops(self, logits: Floats) -> Floats:
        """The points of accuracy that each changed label would cost, if fp32's confidence is right.

        It needs no labels, and varies far less from sample to sample than a count of mistakes.
        """
        own, other = (
            self.task.likelihood(self._probabilities, each) for each in (self.answers, self.task.answers(logits))
        )
        return 100 * (own - other)

    def total_variations(self, logits: Floats) -> Floats:
        return self.task.total_variation(self.task.probabilities(logits, self.temperature), self._probabilities)

    @cached_property
    def _probabilities(self) -> Floats:
        return self.task.probabilities(self.logits, self.temperature)
