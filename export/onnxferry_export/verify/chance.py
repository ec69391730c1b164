"""Refuse a model that is wired wrongly to its labels or its images, which parity cannot see."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from onnxferry.arrays import Floats, Indices
from onnxferry.data.dataset import listed
from onnxferry.model.tasks import SINGLE_LABEL, Answers, task_of
from onnxferry_export.errors import ExportError

_SIGNIFICANCE = 0.01
_MOST_CLASSES_TO_MATCH = 500
_LEAST_IMAGES_OF_TAG = 5
_LEAST_AREA, _CLEAR_AREA, _CLEARLY_MORE_AREA = 0.65, 0.8, 0.2


def require_better_than_chance(logits: Floats, targets: Answers, labels: Sequence[str], data: str) -> None:
    """It reads the logits as they are, since calibration would adapt to a fault."""
    find_fault = _fault_in_tags if task_of(targets).is_multi_label else _fault_in_classes
    if fault := find_fault(logits, targets, labels, data):
        raise ExportError(
            f"{fault} The likely causes are the label order (--labels is {listed(labels, 5)}), the channel order "
            "(--channel-order), the normalisation (--mean and --std), and weights that are not the trained ones."
        )


def _fault_in_tags(logits: Floats, targets: Answers, labels: Sequence[str], data: str) -> str | None:
    counts = targets.sum(axis=0)
    tags = np.flatnonzero(np.minimum(counts, len(targets) - counts) >= _LEAST_IMAGES_OF_TAG)[:_MOST_CLASSES_TO_MATCH]
    if not len(tags):
        return None
    # The area under the ROC curve of each output for each tag.
    having, ranks = counts[tags, None], stats.rankdata(logits[:, tags], axis=0)
    areas = (targets[:, tags].T @ ranks / having - (having + 1) / 2) / (len(targets) - having)
    true, said = optimize.linear_sum_assignment(areas, maximize=True)
    is_swapped = areas[true, said] > np.maximum(_CLEAR_AREA, areas[true, true] + _CLEARLY_MORE_AREA)
    if is_swapped.sum() >= 2:
        swaps = list(zip(tags[true[is_swapped]], tags[said[is_swapped]], strict=True))
        return f"The model mixes up the tags of {data}.{_clue(swaps, labels)}"
    standard_error = np.sqrt((1 / (12 * having) + 1 / (12 * (len(targets) - having))).sum()) / len(tags)
    if areas.diagonal().mean() + 2 * standard_error < _LEAST_AREA:
        return f"The model's tags for {len(targets):,} images in {data} are hardly better than chance."
    return None


def _clue(swaps: list[tuple[int, int]], labels: Sequence[str]) -> str:
    pairs = ", and ".join(f"{labels[said]!r} for {labels[true]!r}" for true, said in swaps[:3])
    return f" It answers {pairs}." * bool(swaps)


def _fault_in_classes(logits: Floats, targets: Indices, labels: Sequence[str], data: str) -> str | None:
    chosen, count, chance = SINGLE_LABEL.answers(logits), len(targets), 1 / len(labels)
    balanced = SINGLE_LABEL.class_counts(chosen, targets, len(labels)).balanced_accuracy
    is_near_chance = balanced <= chance + min(0.15 * (1 - chance), chance + 0.01)
    # A few images must rule out that a fair model was unlucky.
    is_sure = stats.binom.cdf(round(balanced * count), count, (1 + 2 * chance) / 3 + 0.1) < _SIGNIFICANCE
    swaps = _swapped_classes(chosen, targets)
    if not swaps and not (is_near_chance and is_sure):
        return None
    verdict = f", where chance is {chance:.0%}" if is_near_chance else ""
    return f"The model gets {balanced:.0%} of {count:,} images in {data} right{verdict}.{_clue(swaps, labels)}"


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
