"""Refuse a model that is wired wrongly to its labels or its images, which parity cannot see."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from onnxferry.arrays import Indices
from onnxferry.data.dataset import listed
from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry_export.errors import ExportError

_SIGNIFICANCE = 0.01
_MOST_CLASSES_TO_MATCH = 500


def require_better_than_chance(chosen: Indices, targets: Indices, labels: Sequence[str], data: str) -> None:
    count, chance = len(targets), 1 / len(labels)
    balanced = SINGLE_LABEL.class_counts(chosen, targets, len(labels)).balanced_accuracy
    is_near_chance = balanced <= chance + min(0.15 * (1 - chance), chance + 0.01)
    # A few images must rule out that a fair model was unlucky.
    is_sure = stats.binom.cdf(round(balanced * count), count, (1 + 2 * chance) / 3 + 0.1) < _SIGNIFICANCE
    swaps = _swapped_classes(chosen, targets)
    if not swaps and not (is_near_chance and is_sure):
        return
    verdict = f", where chance is {chance:.0%}" if is_near_chance else ""
    clue = " It answers " + ", and ".join(f"{labels[said]!r} for {labels[true]!r}" for true, said in swaps[:3]) + "."
    raise ExportError(
        f"The model gets {balanced:.0%} of {count:,} images in {data} right{verdict}.{clue * bool(swaps)} "
        f"The likely causes are the label order (--labels is {listed(labels, 5)}), the channel order "
        "(--channel-order), the normalisation (--mean and --std), and weights that are not the trained ones."
    )


def _swapped_classes(chosen: Indices, targets: Indices) -> list[tuple[int, int]]:
    """(true, answered) pairs, if some classes are nearly always called by each other's names."""
    classes, counts = np.unique(targets, return_counts=True)
    classes = np.sort(classes[np.argsort(-counts, kind="stable")[:_MOST_CLASSES_TO_MATCH]])
    rows = np.isin(targets, classes) & np.isin(chosen, classes)
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (np.searchsorted(classes, targets[rows]), np.searchsorted(classes, chosen[rows])), 1)
    true, said = optimize.linear_sum_assignment(confusion + 0.5 * np.eye(len(classes)), maximize=True)
    true, said = true[true != said], said[true != said]
    as_given, reordered = confusion[true, true], confusion[true, said]
    is_clear = reordered.sum() >= 10 and reordered.sum() >= 4 * as_given.sum() and (reordered > 2 * as_given).all()
    is_most = reordered.sum() >= 0.6 * np.isin(targets, classes[true]).sum()
    return list(zip(classes[true].tolist(), classes[said].tolist(), strict=True)) if is_clear and is_most else []
