"""Is a new model better than an old one, on the same images?"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxferry import Classifier
from onnxferry.arrays import Indices
from onnxferry.data import Dataset
from onnxferry.data.dataset import positions_among
from onnxferry.data.held_out import Selection
from onnxferry.errors import SettingError
from onnxferry.model.metadata import ModelInfo
from onnxferry.system.progress import Progress
from onnxferry_bench.evaluation import Evaluation, evaluate_on
from onnxferry_bench.intervals import Z_95


@dataclass(frozen=True)
class ClassChange:
    label: str
    count: int
    recall_before: float
    recall: float
    mended: int
    broken: int


@dataclass(frozen=True)
class Difference:
    """Two evaluations of the same images, in the same order."""

    new: Evaluation
    old: Evaluation
    old_in_new: Indices
    """Where each of the old model's classes is among the new one's; -1 if it is not."""

    @property
    def mended(self) -> Indices:
        """The rows that only the new model gets right."""
        return np.flatnonzero(self.new.is_right & ~self.old.is_right)

    @property
    def broken(self) -> Indices:
        return np.flatnonzero(self.old.is_right & ~self.new.is_right)

    @property
    def points(self) -> float:
        return 100 * (len(self.mended) - len(self.broken)) / self.new.count

    @property
    def interval(self) -> tuple[float, float]:
        """Bonett and Price's 95% interval for paired proportions, which stays sound when few answers differ."""
        count = self.new.count + 2
        gained, lost = (len(self.mended) + 1) / count, (len(self.broken) + 1) / count
        reach = Z_95 * ((gained + lost - (gained - lost) ** 2) / count) ** 0.5
        return 100 * max(-1.0, gained - lost - reach), 100 * min(1.0, gained - lost + reach)

    @property
    def verdict(self) -> str:
        low, high = self.interval
        if low > 0 or high < 0:
            return f"The new model is {'better' if low > 0 else 'worse'}."
        return "These images do not show that either model is better."

    @cached_property
    def classes(self) -> list[ClassChange]:
        """Those in which an image was mended or broken, with the largest loss first."""
        new, classes = self.new, len(self.new.labels)
        before, _ = new.task.renumbered(self.old.predicted, self.old_in_new, classes)
        broken, mended = new.task.class_changes(before, new.predicted, new.samples.targets, classes)
        changes = [
            ClassChange(now.label, now.count, now.recall + (lost - gained) / now.count, now.recall, gained, lost)
            for now, gained, lost in zip(new.classes, mended.tolist(), broken.tolist(), strict=True)
            if now.recall is not None and (gained or lost)
        ]
        return sorted(changes, key=lambda change: change.recall - change.recall_before)

    def describe(self, row: int) -> dict[str, str]:
        new, before = self.new, self.old.answer_of(row)
        return {"image": new.name_of(row), "label": new.truth_of(row), "before": before, "now": new.answer_of(row)}

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": self.old.accuracy,
            "precision": self.old.precision,
            "unknown_classes": self.old.unknown_classes,
            "difference": self.points / 100,
            "interval": [end / 100 for end in self.interval],
            "classes": list(map(vars, self.classes)),
            "mended": list(map(self.describe, self.mended.tolist())),
            "broken": list(map(self.describe, self.broken.tolist())),
        }


def against(new: Evaluation, old: Classifier, dataset: Dataset, selection: Selection, progress: Progress) -> Difference:
    """`selection` is `new`'s, so its targets are numbered afresh for `old`, by way of the data's class names."""
    in_new, in_old = dataset.positions_in(new.labels), dataset.positions_in(old.labels)
    new_in_old, old_in_new = positions_among(new.labels, old.labels), positions_among(old.labels, new.labels)
    shared = (in_new >= 0) & (in_old >= 0)
    new_in_old[in_new[shared]], old_in_new[in_old[shared]] = in_old[shared], in_new[shared]
    targets, _ = new.task.renumbered(selection.samples.targets, new_in_old, len(old.labels))
    renumbered = replace(selection, samples=replace(selection.samples, targets=targets))
    return Difference(new, evaluate_on(old, dataset, renumbered, progress), old_in_new)


def require_comparable(new: ModelInfo, old: ModelInfo) -> None:
    if new.task.is_multi_label != old.task.is_multi_label:
        raise SettingError("Only one of the two models is multi-label, so their accuracies cannot be compared.")
    has_same_labels = len(new.labels) == len(old.labels) and positions_among(new.labels, old.labels).min() >= 0
    if new.task.is_multi_label and not has_same_labels:
        raise SettingError("The two models have different tags, so they would be held to different answers.")
