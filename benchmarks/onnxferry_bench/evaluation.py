"""A model's accuracy on labelled images, measured through the runtime."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry import Classifier
from onnxferry.arrays import Indices, softmax
from onnxferry.data import Dataset, Samples, load_data
from onnxferry.data.held_out import select
from onnxferry.data.store import batch_rows
from onnxferry.progress import Progress, silent
from onnxferry.storage import StrPath

_Z_95 = 1.96


@dataclass(frozen=True)
class ClassScore:
    label: str
    count: int
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class Evaluation:
    data: str
    split: str
    provider: str
    precision: str
    labels: tuple[str, ...]
    samples: Samples
    predicted: Indices
    confidence: NDArray[np.float32]
    unfamiliar_share: float | None
    unknown_classes: list[str]
    """Classes of the data that the model lacks. Their images are not counted."""
    unreadable: tuple[str, ...]
    conflicts: tuple[str, ...]
    seen: int
    """How many of the scored images the model has seen, or may have. Any makes the score too high."""
    left_out: int
    """How many more were not scored for that reason."""
    is_recorded: bool
    """Whether the model's training images are known."""

    @property
    def held_out(self) -> bool | None:
        """None if nothing records which images the model was trained on."""
        return False if self.seen else self.is_recorded or None

    @property
    def provenance(self) -> str:
        """A sentence on whether the model has seen the images."""
        cause = "has seen" if self.is_recorded else "may have seen"
        if self.seen:
            return f"Not held out: the model {cause} {self.seen:,} of these {self.count:,} images."
        others = f" Left out {self.left_out:,} that it {cause}." * bool(self.left_out)
        if self.is_recorded:
            return f"Held out: the model has seen none of these images.{others}"
        return f"No run records which images the model was trained on.{others}"

    @property
    def count(self) -> int:
        return len(self.samples)

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.predicted == self.samples.targets))

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy, which stays sound for few images and near 100%."""
        weight = _Z_95**2 / self.count
        middle = (self.accuracy + weight / 2) / (1 + weight)
        reach = math.sqrt(weight * self.accuracy * (1 - self.accuracy) + weight**2 / 4) / (1 + weight)
        return max(0.0, middle - reach), min(1.0, middle + reach)

    @cached_property
    def classes(self) -> list[ClassScore]:
        targets = self.samples.targets
        counts, chosen, right = (
            np.bincount(indices, minlength=len(self.labels)).tolist()
            for indices in (targets, self.predicted, targets[targets == self.predicted])
        )
        return [
            ClassScore(label, count, hits / count if count else None, hits / picks if picks else None)
            for label, count, picks, hits in zip(self.labels, counts, chosen, right, strict=True)
        ]

    @property
    def balanced_accuracy(self) -> float:
        return float(np.mean([score.recall for score in self.classes if score.recall is not None]))

    @property
    def worst_class(self) -> ClassScore:
        return min((score for score in self.classes if score.count), key=lambda score: score.recall or 0)

    def to_dict(self) -> dict[str, Any]:
        names = ("accuracy", "count", "interval", "balanced_accuracy", "unfamiliar_share", "data", "split")
        names += ("provider", "precision", "unknown_classes", "unreadable")  # type: ignore[assignment]
        names += ("conflicts", "held_out", "seen", "left_out")  # type: ignore[assignment]
        summary = {name: getattr(self, name) for name in names}
        return summary | {"worst_class": vars(self.worst_class), "classes": list(map(vars, self.classes))}


def evaluate(
    classifier: Classifier,
    data: StrPath | Dataset,
    *,
    split: str | None = None,
    data_dir: StrPath | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score the images that the model has not seen: those of the test split, or of all the data if it has none.

    With `split` as `train`, `validation` or `all`, seen images are scored too, and the result says how many.
    """
    dataset, info = load_data(data, data_dir, progress), classifier.info
    selection = select(dataset, classifier.model, split)
    samples = selection.samples
    predicted, confidence, largest = [], [], []
    done = 0
    for batch in samples.batches(info.preprocessing, batch_rows(info.preprocessing.shape)):
        logits = classifier.logits(batch)
        predicted.append(logits.argmax(axis=1))
        confidence.append(softmax(logits / np.float32(info.temperature)).max(axis=1))
        largest.append(logits.max(axis=1))
        done += len(batch)
        progress("Evaluating", done, len(samples))
    threshold = info.unfamiliar_below
    return Evaluation(
        dataset.name,
        selection.split,
        classifier.provider,
        classifier.precision,
        info.labels,
        samples,
        np.concatenate(predicted),
        np.concatenate(confidence),
        None if threshold is None else float(np.mean(np.concatenate(largest) < threshold)),
        dataset.unknown_to(info.labels),
        dataset.unreadable,
        dataset.conflicts,
        selection.seen,
        selection.left_out,
        selection.is_recorded,
    )
