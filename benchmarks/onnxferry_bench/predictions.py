"""What is kept of many images' scores, which for many classes would be large."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxferry.arrays import Flags, Floats
from onnxferry.model.metadata import ModelInfo
from onnxferry.model.tasks import Answers


class Predictions(NamedTuple):
    answers: Answers
    confidence: Floats | None = None
    unfamiliar: Flags | None = None
    """Each is None where the model cannot tell."""
    tag_scores: Floats | None = None

    @classmethod
    def of(cls, logits: Floats, info: ModelInfo) -> "Predictions":
        task, threshold = info.task, info.unfamiliar_below
        unfamiliar = None if threshold is None else task.familiarity(logits) < threshold
        tag_scores = logits if task.is_multi_label else None
        return cls(task.answers(logits), task.confidence(logits, info.temperature), unfamiliar, tag_scores)

    @classmethod
    def joined(cls, batches: Sequence["Predictions"]) -> "Predictions":
        return cls._make(None if parts[0] is None else np.concatenate(parts) for parts in zip(*batches, strict=True))
