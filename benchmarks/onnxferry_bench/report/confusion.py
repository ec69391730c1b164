"""The confusion matrix, in the model's class order, each row divided by its own total."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import confusion_matrix

from onnxferry.arrays import Indices

MOST_CLASSES = 16

_ELSEWHERE = -1


@dataclass(frozen=True)
class Confusion:
    columns: list[str]
    rows: list[tuple[str, list[tuple[int, float]]]]
    """Each true class, with the count and the share of its images that went to each column."""
    is_whole: bool
    """False if it shows only the most confused classes, and a last column for all the others."""


def confusion(targets: Indices, predicted: Indices, labels: Sequence[str]) -> Confusion:
    is_whole = len(labels) <= MOST_CLASSES
    shown = list(range(len(labels))) if is_whole else _most_confused(targets, predicted)
    order = [*shown, *[_ELSEWHERE] * (not is_whole)]
    counts = confusion_matrix(targets, np.where(np.isin(predicted, shown), predicted, _ELSEWHERE), labels=order)
    rows = [
        (labels[index], [(count, count / sum(row)) for count in row])
        for index, row in zip(shown, counts.tolist(), strict=False)
        if sum(row)
    ]
    return Confusion([labels[index] for index in shown] + ["any other"] * (not is_whole), rows, is_whole)


def _most_confused(targets: Indices, predicted: Indices) -> list[int]:
    wrong = targets != predicted
    pairs = Counter(zip(targets[wrong].tolist(), predicted[wrong].tolist(), strict=True)).most_common()
    ranked = dict.fromkeys([*(index for pair, _ in pairs for index in pair), *targets.tolist()])
    return sorted(list(ranked)[:MOST_CLASSES])
