"""A data set in memory: its images or their paths, their classes, and its three splits."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Flags, Indices, Pixels
from onnxferry.data.fingerprints import Fingerprints, digest, set_fingerprint
from onnxferry.errors import DataError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.tasks import Answers, Task, task_of
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.parallel import chunked, map_ahead
from onnxferry.system.storage import cache_folder

SPLITS = ("train", "validation", "test")
UNPACKED_FOLDER = "unpacked"
MAX_TAG_CELLS = 500_000_000

_log = logging.getLogger(__name__)


class Identities(NamedTuple):
    """Which image each sample is."""

    fingerprints: Fingerprints
    families: Indices
    """One number for the images of a data set that are copies, near copies, or of one group."""
    in_training_split: Flags
    """Whether it, or one of its family, came in a split that is named as training data."""
    places: Indices
    """[N, 2]: the split that it came in, and its place there."""


@dataclass(frozen=True)
class Samples:
    images: NDArray[Any]
    """uint8 [N, H, W, C], or N file names."""
    targets: Answers
    _identities: Identities | None = None

    @property
    def identities(self) -> Identities:
        if self._identities is None:
            raise DataError("These samples did not come from load_data, so they have no fingerprints.")
        return self._identities

    @property
    def task(self) -> Task:
        return task_of(self.targets)

    def __len__(self) -> int:
        return len(self.targets)

    def __add__(self, other: "Samples") -> "Samples":
        mine, theirs = self._identities, other._identities
        return Samples(
            np.concatenate([self.images, other.images]),
            np.concatenate([self.targets, other.targets]),
            mine and theirs and Identities._make(map(np.concatenate, zip(mine, theirs, strict=True))),
        )

    def take(self, rows: NDArray[Any] | slice) -> "Samples":
        identities = self._identities and Identities._make(column[rows] for column in self._identities)
        return Samples(self.images[rows], self.targets[rows], identities)

    def name_of(self, row: int, data: str) -> str:
        """Its path inside the data set `data`, or else its place in the file that holds it."""
        if self.images.dtype != object:
            split, place = self.identities.places[row].tolist()
            return f"{SPLITS[split]} image {place + 1:,}"
        path, root = Path(self.images[row]).absolute(), Path(data).absolute()
        if path.is_relative_to(unpacked := cache_folder().absolute() / UNPACKED_FOLDER):
            root = unpacked / path.relative_to(unpacked).parts[0]
        root = root if path.is_relative_to(root) else root.parent
        return (path.relative_to(root) if path.is_relative_to(root) else Path(*path.parts[-2:])).as_posix()

    def balanced(self, count: int) -> "Samples":
        """Up to `count` samples, taken from each class in turn, so that rare ones are there."""
        shuffled, strata = np.random.default_rng(0).permutation(len(self)), self.task.strata(self.targets)
        by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
        turn = np.arange(len(self)) - np.searchsorted(strata[by_class], strata[by_class])
        return self.take(by_class[np.argsort(turn, kind="stable")[:count]])

    def folds(self, count: int) -> Indices:
        """Each image's fold for cross-validation. Copies and group mates share one."""
        return np.unique(self.identities.families, return_inverse=True)[1] % count

    def batches(self, preprocessing: Preprocessing, size: int) -> Iterator[Pixels]:
        """The pixels that the runtime would feed the model, a batch at a time."""
        images = map(preprocessing.apply, self.images)
        if self.images.dtype == object:
            tasks = chunked(self.images, 8)
            decoded = map_ahead(lambda task: [preprocessing.apply(name) for name in task], tasks, usable_cpus())
            images = (pixels for task in decoded for pixels in task)  # type: ignore[assignment]
        return map(np.stack, chunked(images, size))

    def pixels(self, preprocessing: Preprocessing) -> Pixels:
        return next(self.batches(preprocessing, max(1, len(self))), np.empty((0, *preprocessing.shape), np.uint8))


@dataclass(frozen=True)
class Dataset:
    name: str
    labels: tuple[str, ...]
    train: Samples
    validation: Samples
    test: Samples
    fingerprint: str
    """The same for the same images, wherever they are and whatever their files are called."""
    test_fingerprint: str
    test_is_given: bool
    """False if the test split was cut from the rest here."""
    validation_is_given: bool
    split_as_in_version_1: bool
    """Whether a model that does not record its test split, as those of 0.1.0 do not, had this one."""
    image_size: tuple[int, int]
    """The median (height, width)."""
    channels: int
    named_set: str | None = None
    numbered: bool = False
    """Whether the classes are only numbers in a file, which then stand for a model's outputs."""
    unreadable: tuple[str, ...] = ()
    """Why each file that was left out could not be read."""
    conflicts: tuple[str, ...] = ()
    """The pictures that were left out for having two labels."""
    leaks: Samples | None = None
    """The images that were left out for having a copy, or a group mate, in a later split."""
    white_level: int | None = None
    """The level that is white in its 16-bit pictures, if it has any."""
    layout: str = ""
    """A few words on how it is stored."""
    copies: Samples | None = None
    """The images that are copies or near copies, in pairs: the first with the second, and so on."""

    @property
    def task(self) -> Task:
        return self.train.task

    @property
    def summary(self) -> str:
        sizes = ", ".join(f"{len(self.split(name)):,} {name}" for name in SPLITS)
        kind = "tags" if self.task.is_multi_label else "classes"
        classes = f"{len(self.labels):,} {kind} ({listed(self.labels, 5)})" if self.labels[1:] else "no labels"
        cut = " The test split was cut from the rest." * (not self.test_is_given and len(self.test) > 0)
        return f"{self.name}: {self.layout}; {classes}; {sizes} images.{cut}"

    def names_of(self, samples: Samples | None) -> list[str]:
        return [samples.name_of(row, self.name) for row in range(len(samples))] if samples else []

    @property
    def labelling_fingerprint(self) -> str:
        """Changes when any image gets another label or another split."""
        parts = [
            f"{name} {label} {set_fingerprint(digests)}"
            for name in SPLITS
            for label, digests in zip(self.labels, self._digests_by_class(self.split(name)), strict=True)
        ]
        return digest(ascii(parts).encode()).hex()

    def has_test_split(self, recorded: str | None) -> bool:
        """Whether it is cut as it was for a model of this data, whose `recorded` fingerprint is None in version 1."""
        return recorded == self.test_fingerprint if recorded else self.split_as_in_version_1

    def split(self, name: str) -> Samples:
        if name == "all":
            return self.train + self.validation + self.test
        samples: Samples = getattr(self, name)
        return samples

    def positions_in(self, labels: Sequence[str]) -> Indices:
        """Where each of our classes is among a model's `labels`, by name; -1 if it is not."""
        positions = positions_among(self.labels, labels)
        if self.numbered and positions.max() < 0:
            return np.array([int(name) if int(name) < len(labels) else -1 for name in self.labels], np.int64)
        return positions

    def unknown_to(self, labels: Sequence[str]) -> list[str]:
        return [name for name, at in zip(self.labels, self.positions_in(labels), strict=True) if at < 0]

    def relabelled(self, labels: Sequence[str]) -> "Dataset":
        """This data numbered as a model numbers its classes, without the classes that it lacks."""
        positions = self.positions_in(labels)
        if (positions < 0).all():
            raise DataError(
                f"No class in {self.name} ({listed(self.labels)}) is one of the model's ({listed(labels)})."
            )
        if unknown := self.unknown_to(labels):
            what = "tags" if self.task.is_multi_label else "images of"
            _log.warning("Left out the %s %s: the model has no such class.", what, listed(unknown))
        splits: dict[str, Any] = {}
        for name in SPLITS:
            targets, is_labelled = self.task.renumbered(self.split(name).targets, positions, len(labels))
            samples = replace(self.split(name), targets=targets)
            splits[name] = samples.take(is_labelled) if unknown else samples
        return replace(self, labels=tuple(labels), numbered=False, **splits)

    def as_tags(self) -> "Dataset":
        """With each image's class as its only tag."""
        require_room_for_tags(self.name, len(self.split("all")), len(self.labels))
        numbers = np.arange(len(self.labels))
        splits: dict[str, Any] = {
            name: replace(self.split(name), targets=self.split(name).targets[:, None] == numbers) for name in SPLITS
        }
        return replace(self, **splits)

    def _digests_by_class(self, samples: Samples) -> list[NDArray[Any]]:
        rows, classes = self.task.memberships(samples.targets)
        ends = np.bincount(classes, minlength=len(self.labels)).cumsum()
        return np.split(samples.identities.fingerprints["digest"][rows[classes.argsort()]], ends[:-1])


def require_room_for_tags(name: str, images: int, tags: int) -> None:
    if images * tags > MAX_TAG_CELLS:
        raise DataError(
            f"{name} has {images:,} images and {tags:,} tags, whose product is over the limit of {MAX_TAG_CELLS:,}."
        )


def positions_among(names: Sequence[str], labels: Sequence[str]) -> Indices:
    """Where each name is among `labels`, exactly or loosely; -1 if it is not."""
    exact = {label: index for index, label in enumerate(labels)}
    loose: dict[str, int] = {}
    for index, label in enumerate(labels):
        loose[loose_name(label)] = -1 if loose_name(label) in loose else index
    taken = {exact[name] for name in names if name in exact}
    loose = {name: index for name, index in loose.items() if index not in taken}
    return np.array([exact.get(name, loose.get(loose_name(name), -1)) for name in names], np.int64)


def loose_name(label: str) -> str:
    """A class name without the differences that file systems and typing bring: `T-shirt_top`, `t-shirt/top`."""
    name = unicodedata.normalize("NFKC", label).replace("_", " ").replace("/", " ").strip().rstrip(".") or label
    return name.casefold() if len(name) > 1 else name  # `a` and `A` can be two classes.


def listed(names: Sequence[str], most: int = 10) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
