"""From labelled images and their fingerprints to the three splits, whichever reader found them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Flags, Indices
from onnxferry.data.dataset import Dataset, Identities, Samples
from onnxferry.data.fingerprints import Fingerprints, families, near_copy_pairs, set_fingerprint
from onnxferry.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION, assign_splits, in_dominant_family
from onnxferry.errors import DataError
from onnxferry.model.tasks import Answers, task_of

_MOST_IN_CONFLICT = 0.1
_CONFLICTS_NAMED = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unsplit:
    images: NDArray[Any]
    targets: Answers
    fingerprints: Fingerprints
    given: Indices
    """The split that each image came in; TRAIN if none."""
    named_training: Flags
    """Whether it came in a split whose name says that it is for training."""
    groups: Sequence[Sequence[str]] = ()
    """Columns of keys, such as a patient's id. Rows that share one stay in one split."""
    read_as_in_version_1: bool = True


def assemble(name: str, labels: tuple[str, ...], found: Unsplit, **facts: Any) -> Dataset:
    """`facts` are the other fields of `Dataset`."""
    fingerprints, targets = found.fingerprints, found.targets
    digests = fingerprints["digest"]
    strata = task_of(targets).strata(targets)
    fingerprints["class_size"] = np.bincount(strata)[strata]
    # A named set keeps its published splits, so that its figures can be compared with anyone's.
    pairs = np.empty((0, 2), np.int64) if facts.get("named_set") else near_copy_pairs(fingerprints)
    family_of = families(len(targets), [digests.tolist(), *found.groups], pairs)
    in_conflict, conflicts = _conflicts(name, labels, found)
    splits = assign_splits(targets, np.where(in_conflict, LEFT_OUT, found.given), digests, family_of)
    places = (
        np.cumsum(found.given[:, None] == [TRAIN, VALIDATION, TEST], axis=0)[np.arange(len(targets)), found.given] - 1
    )
    in_training_split = np.isin(family_of, family_of[found.named_training])
    identities = Identities(fingerprints, family_of, in_training_split, np.stack([found.given, places], axis=1))
    samples = Samples(found.images, targets, identities)
    test_is_given = bool((found.given == TEST).any())
    is_cut_differently = len(pairs) or conflicts or in_dominant_family(targets, family_of).any()
    return Dataset(
        name,
        labels,
        train=samples.take(splits == TRAIN),
        validation=samples.take(splits == VALIDATION),
        test=samples.take(splits == TEST),
        test_fingerprint=set_fingerprint(digests[splits == TEST]),
        test_is_given=test_is_given,
        validation_is_given=bool((found.given == VALIDATION).any()),
        split_as_in_version_1=found.read_as_in_version_1 and (test_is_given or not is_cut_differently),
        conflicts=conflicts,
        leaks=samples.take((splits == LEFT_OUT) & ~in_conflict),
        copies=samples.take(np.concatenate([_identical_pairs(digests), pairs]).ravel()),
        **facts,
    )


def _identical_pairs(digests: NDArray[Any]) -> Indices:
    _, first, picture = np.unique(digests, return_index=True, return_inverse=True)
    pairs = np.stack([first[picture], np.arange(len(digests))], axis=1)
    return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])


def _conflicts(name: str, labels: Sequence[str], found: Unsplit) -> tuple[Flags, tuple[str, ...]]:
    """The images whose pixels are also there under another label. Nothing tells which label is right."""
    _, first, picture = np.unique(found.fingerprints["digest"], return_index=True, return_inverse=True)
    task = task_of(found.targets)
    in_conflict = np.isin(picture, picture[~task.same(found.targets, found.targets[first][picture])])
    copies = defaultdict(list)
    for row in np.flatnonzero(in_conflict).tolist():
        where = found.images[row] if found.images.dtype == object else f"image {row + 1:,}"
        copies[picture[row]].append(f"{task.names(found.targets[row], labels)!r} as {where}")
    conflicts = tuple(f"One picture is labelled {' and '.join(each[:4])}." for each in copies.values())
    if in_conflict.mean() > _MOST_IN_CONFLICT:
        raise DataError(
            f"{in_conflict.sum():,} of the images in {name} are there under more than one label. "
            f"{' '.join(conflicts[:3])} For several to an image, list each with its tags, and give --multi-label."
        )
    for conflict in conflicts[:_CONFLICTS_NAMED]:
        _log.warning("%s Every copy is left out.", conflict)
    if len(conflicts) > _CONFLICTS_NAMED:
        _log.warning("Left out %d more pictures that have two labels.", len(conflicts) - _CONFLICTS_NAMED)
    return in_conflict, conflicts
