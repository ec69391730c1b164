"""What a `Classifier` returns for one image, or one batch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnxferry.arrays import Floats
from onnxferry.errors import OnnxFerryError, SettingError
from onnxferry.image.decoding import ImageSource
from onnxferry.model.metadata import ModelInfo


class Prediction:
    """One image's answer. Probabilities are calibrated, and worked out only when asked for."""

    __slots__ = ("_info", "label", "logits", "source")

    def __init__(self, source: ImageSource, logits: Floats, info: ModelInfo) -> None:
        self.source = source
        self.logits = logits
        self.label: str = info.labels[info.task.log_odds(logits).argmax()]
        self._info = info

    @property
    def probabilities(self) -> Floats:
        """One probability for each of the classifier's labels, in their order."""
        return np.array(self._probabilities(), np.float32)

    @property
    def confidence(self) -> float:
        """The probability of `label`, which is the likeliest."""
        return max(self._probabilities())

    @property
    def tags(self) -> list[str]:
        """The labels that reach their thresholds, likeliest first. A single-label model gives its one label."""
        task, probabilities = self._info.task, self._probabilities()
        chosen = sorted(task.classes_in(task.answers(self.logits)), key=lambda index: -probabilities[index])
        return [self._info.labels[index] for index in chosen]

    @property
    def is_multi_label(self) -> bool:
        return self._info.task.is_multi_label

    @property
    def unfamiliar(self) -> bool | None:
        """Whether the image looks unlike every class; None if the export had no data to judge by."""
        threshold = self._info.unfamiliar_below
        return None if threshold is None else bool(max(self.logits.tolist()) < threshold)

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The likeliest (label, probability) pairs, best first."""
        if count < 0:
            raise SettingError(f"top needs a count of 0 or more, not {count}.")
        probabilities = self._probabilities()
        best = (-self._info.task.log_odds(self.logits)).argsort(kind="stable")[:count].tolist()
        return [(self._info.labels[index], probabilities[index]) for index in best]

    def _probabilities(self) -> list[float]:
        return self._info.task.listed_probabilities(self.logits, self._info.temperature)

    def _repr_html_(self) -> str:
        from onnxferry.system.html_table import html_table  # Not at the start of every app.

        caption = "; ".join(self.tags) or "No tag"
        rows = [(label, f"{probability:.1%}") for label, probability in self.top()]
        return html_table(caption + ", but unlike every class" * bool(self.unfamiliar), ("Label", "Probability"), rows)

    def __repr__(self) -> str:
        if self.is_multi_label:
            return f"Prediction(tags={self.tags!r})"
        return f"Prediction(label={self.label!r}, confidence={self.confidence:.3f}, unfamiliar={self.unfamiliar})"


class Scores(NamedTuple):
    """A batch's logits, and the device and file that gave them."""

    logits: Floats
    provider: str
    precision: str
    info: ModelInfo


@dataclass(frozen=True)
class Failure:
    """An input of `predict_many` that could not be read."""

    source: ImageSource
    error: OnnxFerryError
