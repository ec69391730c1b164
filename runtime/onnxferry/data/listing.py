"""From a list of image files and their labels to a data set: check each file, and split them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from onnxferry.cpus import usable_cpus
from onnxferry.data.dataset import Dataset, Samples
from onnxferry.data.splits import TEST, TRAIN, VALIDATION, assign_splits, digest, fingerprint
from onnxferry.errors import DataError, ImageError
from onnxferry.images import decode
from onnxferry.labels import MAX_CLASSES
from onnxferry.parallel import chunked, map_ahead
from onnxferry.progress import Progress

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}

_SIDE_TO_COMPARE = 256

_log = logging.getLogger(__name__)


@dataclass
class Listing:
    paths: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    splits: list[int] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)

    def add(self, path: str, label: str, split: int = TRAIN, group: str = "") -> None:
        self.paths.append(path)
        self.labels.append(label)
        self.splits.append(split)
        self.groups.append(group)


def listed_dataset(name: str, listing: Listing, progress: Progress) -> Dataset:
    """Decode every file once, so that a bad one is named now and not in the middle of a long job."""
    good, digests, unreadable = [], [], []
    shapes = np.zeros((len(listing.paths), 3), np.int32)
    tasks = map_ahead(lambda paths: list(map(_examine, paths)), chunked(listing.paths, 16), usable_cpus())
    for row, found in enumerate(result for task in tasks for result in task):
        if isinstance(found, str):
            _log.warning("%s It is left out.", found)
            unreadable.append(found)
        else:
            good.append(row)
            digests.append(found[0])
            shapes[row] = found[1]
        if row % 64 == 0:
            progress("Checking images", row, len(shapes))
    if not good:
        raise DataError(f"None of the {len(shapes):,} images in {name} can be read. {unreadable[0]}")

    labels = tuple(sorted({listing.labels[row] for row in good}))
    if len(labels) > MAX_CLASSES:
        raise DataError(f"{name} has {len(labels):,} classes, over the limit of {MAX_CLASSES:,}.")
    numbers = {label: number for number, label in enumerate(labels)}
    targets = np.array([numbers[listing.labels[row]] for row in good], np.int64)
    given = np.array(listing.splits, np.int64)[good]
    splits = assign_splits(targets, given, digests, [listing.groups[row] for row in good])
    samples = Samples(np.array(listing.paths, object)[good], targets)
    train, validation, test = (samples.take(splits == split) for split in (TRAIN, VALIDATION, TEST))
    height, width = np.median(shapes[good, :2], axis=0).astype(int).tolist()
    return Dataset(
        name,
        labels,
        train,
        validation,
        test,
        fingerprint(digests),
        test_is_given=bool((given == TEST).any()),
        image_size=(height, width),
        channels=int(shapes[:, 2].max()),
        unreadable=tuple(unreadable),
    )


def _examine(path: str) -> tuple[bytes, Sequence[int]] | str:
    """A digest of the image's pixels and its shape, or why it cannot be read."""
    try:
        image = decode(path, _SIDE_TO_COMPARE)
    except ImageError as error:
        return str(error)
    return digest(image.tobytes()), (image.height, image.width, len(image.mode))
