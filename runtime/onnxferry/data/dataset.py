"""A data set in memory: its images or their paths, their classes, and its three splits."""

import logging
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Indices, Pixels
from onnxferry.cpus import usable_cpus
from onnxferry.errors import DataError
from onnxferry.parallel import chunked, map_ahead
from onnxferry.preprocessing import Preprocessing

SPLITS = ("train", "validation", "test")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Samples:
    images: NDArray[Any]
    """uint8 [N, H, W, C], or N file names."""
    targets: Indices

    def __len__(self) -> int:
        return len(self.targets)

    def __add__(self, other: "Samples") -> "Samples":
        return Samples(np.concatenate([self.images, other.images]), np.concatenate([self.targets, other.targets]))

    def take(self, rows: NDArray[Any] | slice) -> "Samples":
        return Samples(self.images[rows], self.targets[rows])

    def balanced(self, count: int) -> "Samples":
        """Up to `count` samples, taken from each class in turn, so that rare ones are there."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        by_class = shuffled[np.argsort(self.targets[shuffled], kind="stable")]
        turn = np.arange(len(self)) - np.searchsorted(self.targets[by_class], self.targets[by_class])
        return self.take(by_class[np.argsort(turn, kind="stable")[:count]])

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
    test_is_given: bool
    """False if the test split was cut from the rest here."""
    image_size: tuple[int, int]
    """The median (height, width)."""
    channels: int
    named_set: str | None = None
    numbered: bool = False
    """Whether the classes are only numbers in a file, which then stand for a model's outputs."""
    unreadable: tuple[str, ...] = ()
    """Why each file that was left out could not be read."""

    def split(self, name: str) -> Samples:
        if name == "all":
            return self.train + self.validation + self.test
        samples: Samples = getattr(self, name)
        return samples

    def held_out(self, trained_on: str | None) -> str:
        """The split on which to score a model: all of an unsplit folder, unless the model has seen it."""
        return "test" if self.test_is_given or trained_on == self.fingerprint else "all"

    def positions_in(self, labels: Sequence[str]) -> Indices:
        """Where each of our classes is among a model's `labels`, by name; -1 if it is not."""
        exact = {label: index for index, label in enumerate(labels)}
        loose: dict[str, int] = {}
        for index, label in enumerate(labels):
            loose[loose_name(label)] = -1 if loose_name(label) in loose else index
        taken = {exact[name] for name in self.labels if name in exact}
        loose = {name: index for name, index in loose.items() if index not in taken}
        positions = [exact.get(name, loose.get(loose_name(name), -1)) for name in self.labels]
        if self.numbered and max(positions) < 0:
            positions = [int(name) if int(name) < len(labels) else -1 for name in self.labels]
        return np.array(positions, np.int64)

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
            _log.warning("Left out the images of %s: the model has no such class.", listed(unknown))
        splits: dict[str, Any] = {}
        for name in SPLITS:
            samples = Samples(self.split(name).images, positions[self.split(name).targets])
            splits[name] = samples.take(samples.targets >= 0) if unknown else samples
        return replace(self, labels=tuple(labels), numbered=False, **splits)


def loose_name(label: str) -> str:
    """A class name without the differences that file systems and typing bring: `T-shirt_top`, `t-shirt/top`."""
    name = unicodedata.normalize("NFKC", label).replace("_", " ").replace("/", " ").strip().rstrip(".") or label
    return name.casefold() if len(name) > 1 else name  # `a` and `A` can be two classes.


def listed(names: Sequence[str], most: int = 10) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
