"""What is kept of many images' scores, which for many classes would be large."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxferry.arrays import Flags, Floats, Indices
from onnxferry.model.metadata import ModelInfo


class Predictions(NamedTuple):
    answers: Indices
    confidence: Floats | None = None
    unfamiliar: Flags | None = None
    """Each is None where the model cannot tell."""

    @classmethod
    def of(cls, logits: Floats, info: ModelInfo) -> "Predictions":
        task, threshold = info.task, info.unfamiliar_below
        unfamiliar = None if threshold is None else task.familiarity(logits) < threshold
        return cls(task.answers(logits), task.confidence(logits, info.temperature), unfamiliar)

    @classmethod
    def joined(cls, batches: Sequence["Predictions"]) -> "Predictions":
        return cls._make(None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True))
