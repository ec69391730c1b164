"""A model's accuracy on labelled images, measured through the runtime."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry import Classifier
from onnxferry.arrays import Flags, Floats
from onnxferry.data import Dataset, Samples, load_data
from onnxferry.data.held_out import Selection, select
from onnxferry.data.store import batch_rows
from onnxferry.model.ranking import PrecisionCurve
from onnxferry.model.tasks import Answers, ClassCounts, Task
from onnxferry.system.html_table import html_table
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath
from onnxferry_bench.intervals import interval_of
from onnxferry_bench.predictions import Predictions

_MOST_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class ClassScore:
    label: str
    count: int
    recall: float | None
    precision: float | None
    f1: float
    average_precision: float | None = None
    """For a tag."""


@dataclass(frozen=True)
class Evaluation:
    data: str
    split: str
    provider: str
    precision: str
    labels: tuple[str, ...]
    samples: Samples
    predicted: Answers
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
    tag_scores: Floats | None = None

    @property
    def task(self) -> Task:
        return self.samples.task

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
        why = "it has seen" if self.is_recorded else "it may have seen, or that are copies of such"
        others = f" Left out {self.left_out:,} that {why}." * bool(self.left_out)
        if self.is_recorded:
            return f"Held out: the model has seen none of these images.{others}"
        return f"Not known to be held out: no run records all the images that the model was trained on.{others}"

    def truth_of(self, row: int) -> str:
        return self.task.names(self.samples.targets[row], self.labels)

    def answer_of(self, row: int) -> str:
        return self.task.names(self.predicted[row], self.labels)

    def name_of(self, row: int) -> str:
        return self.samples.name_of(row, self.data)

    @property
    def count(self) -> int:
        return len(self.samples)

    @property
    def is_right(self) -> Flags:
        return np.asarray(self.task.same(self.predicted, self.samples.targets))

    @property
    def accuracy(self) -> float:
        """With tags, the share of the images that get exactly theirs."""
        return float(self.is_right.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% interval."""
        return interval_of(self.accuracy, self.count)

    @cached_property
    def classes(self) -> list[ClassScore]:
        counts, chosen, right = (each.tolist() for each in self._counts)
        rows = zip(
            self.labels, counts, chosen, right, self._counts.f1.tolist(), self._average_precisions(), strict=True
        )
        return [
            ClassScore(label, count, hits / count if count else None, hits / picks if picks else None, *rest)
            for label, count, picks, hits, *rest in rows
        ]

    @property
    def mean_average_precision(self) -> float | None:
        """Over the tags that have images."""
        known = [score.average_precision for score in self.classes if score.average_precision is not None]
        return float(np.mean(known)) if known else None

    def _average_precisions(self) -> list[float | None]:
        if self.tag_scores is None:
            return [None] * len(self.labels)
        columns = zip(self.tag_scores.T, self.samples.targets.T, strict=True)
        return [PrecisionCurve.of(scores, has_tag).average_precision for scores, has_tag in columns]

    @property
    def balanced_accuracy(self) -> float:
        return self._counts.balanced_accuracy

    @property
    def worst_first(self) -> list[ClassScore]:
        """The classes that have images, by recall, or the tags by F1."""
        scored = [score for score in self.classes if score.count] or self.classes
        return sorted(scored, key=lambda score: score.f1 if self.task.is_multi_label else score.recall or 0)

    @property
    def worst_class(self) -> ClassScore:
        return self.worst_first[0]

    @cached_property
    def _counts(self) -> ClassCounts:
        return self.task.class_counts(self.predicted, self.samples.targets, len(self.labels))

    def _repr_html_(self) -> str:
        (low, high), shown = self.interval, self.worst_first[:_MOST_CLASSES_SHOWN]
        caption = (
            f"{self.accuracy:.1%} of {self.count:,} images right (95% interval {low:.1%} to {high:.1%}), in "
            f"{self.precision} on {self.provider}. {self.provenance} The worst {len(shown)} of {len(self.labels):,}:"
        )
        rows = [
            (
                each.label,
                f"{each.count:,}",
                *("-" if share is None else f"{share:.1%}" for share in (each.recall, each.precision)),
            )
            for each in shown
        ]
        return html_table(caption, ("Label", "Images", "Recall", "Precision"), rows)

    def to_dict(self) -> dict[str, Any]:
        names = ("accuracy", "count", "interval", "balanced_accuracy", "unfamiliar_share", "data", "split")
        names += ("provider", "precision", "unknown_classes", "unreadable")  # type: ignore[assignment]
        names += ("conflicts", "held_out", "seen", "left_out", "mean_average_precision")  # type: ignore[assignment]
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
    dataset = load_data(data, data_dir, progress, classifier.model.info.task.is_multi_label)
    return evaluate_on(classifier, dataset, select(dataset, classifier.model, split), progress)


def evaluate_on(classifier: Classifier, dataset: Dataset, selection: Selection, progress: Progress) -> Evaluation:
    info, batches, done = classifier.info, [], 0
    for batch in selection.samples.batches(info.preprocessing, batch_rows(info.preprocessing.shape)):
        batches.append(Predictions.of(classifier.logits(batch), info))
        done += len(batch)
        progress("Evaluating", done, len(selection.samples))
    return evaluation_of(
        Predictions.joined(batches), dataset, selection, info.labels, classifier.provider, classifier.precision
    )


def evaluation_of(
    predictions: Predictions,
    dataset: Dataset,
    selection: Selection,
    labels: tuple[str, ...],
    provider: str,
    precision: str,
) -> Evaluation:
    answers, confidence, unfamiliar, tag_scores = predictions
    assert confidence is not None  # Our own files always give one.
    return Evaluation(
        dataset.name,
        selection.split,
        provider,
        precision,
        labels,
        selection.samples,
        answers,
        confidence,
        None if unfamiliar is None else float(unfamiliar.mean()),
        dataset.unknown_to(labels),
        dataset.unreadable,
        dataset.conflicts,
        selection.seen,
        selection.left_out,
        selection.is_recorded,
        tag_scores,
    )
