"""Is a new model better than an old one, on the same images?"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from onnxferry import Classifier
from onnxferry.arrays import Indices
from onnxferry.data import Dataset
from onnxferry.data.held_out import Selection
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
        targets, labels = self.new.samples.targets, self.new.labels
        count, right, mended, broken = (
            np.bincount(targets[rows], minlength=len(labels)).tolist()
            for rows in (slice(None), self.new.is_right, self.mended, self.broken)
        )
        changes = [
            ClassChange(
                label,
                count[at],
                (right[at] - mended[at] + broken[at]) / count[at],
                right[at] / count[at],
                mended[at],
                broken[at],
            )
            for at, label in enumerate(labels)
            if mended[at] or broken[at]
        ]
        return sorted(changes, key=lambda change: change.recall - change.recall_before)

    def describe(self, row: int) -> dict[str, str]:
        new, old = self.new, self.old
        labels = new.labels[new.samples.targets[row]], old.labels[old.predicted[row]], new.labels[new.predicted[row]]
        return dict(zip(("image", "label", "before", "now"), (new.name_of(row), *labels), strict=True))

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
    numbers = np.full(len(new.labels), -1)
    numbers[in_new[in_new >= 0]] = in_old[in_new >= 0]
    samples = replace(selection.samples, targets=numbers[selection.samples.targets])
    return Difference(new, evaluate_on(old, dataset, replace(selection, samples=samples), progress))
