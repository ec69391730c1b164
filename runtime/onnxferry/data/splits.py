"""Cut the splits that a data set lacks: stratified, repeatable, and with related images kept together."""

import logging
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Flags, Indices
from onnxferry.model.tasks import Answers, task_of

TRAIN, VALIDATION, TEST = range(3)
LEFT_OUT = -1

_NO_TAG = -1

_log = logging.getLogger(__name__)


def held_out_share(count: int) -> float:
    """A fifth of a small set, a tenth of a large one, and never more than 6,000 images."""
    return min(0.2, max(0.1, 1000 / count), 6000 / count)


def in_dominant_family(targets: Answers, family_of: Indices) -> Flags:
    """Whether an image's family is so much of its class, as a video's frames can be, that training needs it."""
    strata = task_of(targets).strata(targets)
    _, cell, counts = np.unique(family_of * (strata.max() + 1) + strata, return_inverse=True, return_counts=True)
    return np.asarray((counts[cell] > 2) & (2 * counts[cell] > np.bincount(strata)[strata]))


def assign_splits(targets: Answers, given: Indices, digests: NDArray[Any], family_of: Indices) -> Indices:
    """Return each image's split. Those in TRAIN feed any split that `given` lacks.

    The order comes from the images' digests, not from a seed or their names, so that training,
    export and evaluation all find the same splits, on any machine.
    """
    splits = given.copy()
    members, numbers = defaultdict(list), family_of.tolist()
    order = np.argsort(digests)
    for row in order[given[order] != LEFT_OUT].tolist():
        members[numbers[row]].append(row)
    families = list(members.values())
    latest = np.full(len(given), LEFT_OUT)
    np.maximum.at(latest, family_of, given)
    if (leaks := (given != LEFT_OUT) & (given < latest[family_of])).any():
        _log.warning("Left out %d image(s) that have a copy, or share a group, in a later split.", leaks.sum())
        splits[leaks] = LEFT_OUT
    is_dominant = in_dominant_family(targets, family_of).tolist()
    classes_of: list[list[int]] = [[] for _ in numbers]
    for row, target in zip(*(each.tolist() for each in task_of(targets).memberships(targets)), strict=True):
        classes_of[row].append(target)
    classes_of = [classes or [_NO_TAG] for classes in classes_of]
    for split in (TEST, VALIDATION):
        if not (given == split).any() and (splits == TRAIN).any():
            so_far = splits.tolist()
            free = [rows for rows in families if all(so_far[row] == TRAIN and not is_dominant[row] for row in rows)]
            share = held_out_share(int((given == TRAIN).sum()))
            splits[_hold_out(free, classes_of, share, keep=2 if split == TEST else 1)] = split
    return splits


def _hold_out(families: list[list[int]], classes_of: list[list[int]], share: float, keep: int) -> list[int]:
    """Take whole families until each class has its share, leaving it at least `keep` images."""
    left = Counter(target for rows in families for row in rows for target in classes_of[row])
    wanted = {target: max(1, round(share * count)) for target, count in left.items()}
    # Rare classes choose first, as they have the fewest families to choose from. An image goes by its rarest tag.
    rarity = dict(left)
    rarest = {row: min(classes_of[row], key=rarity.__getitem__) for rows in families for row in rows}
    taken: list[int] = []
    for rows in sorted(families, key=lambda rows: min(rarity[rarest[row]] for row in rows)):
        if all(wanted[rarest[row]] <= 0 for row in rows):
            continue
        counts = Counter(target for row in rows for target in classes_of[row])
        if all(left[target] - count >= keep for target, count in counts.items()):
            taken += rows
            for target, count in counts.items():
                left[target] -= count
                wanted[target] -= count
    return taken
