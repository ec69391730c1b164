"""From a list of image files and their labels to a data set: check each file, and fingerprint it."""

import logging
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from onnxferry.data.assembly import Unsplit, assemble
from onnxferry.data.dataset import Dataset, require_room_for_tags
from onnxferry.data.fingerprints import FINGERPRINT, digest, set_fingerprint
from onnxferry.data.near_copies import LARGEST_TINY_SIDE, thumbnail
from onnxferry.data.readers.label_lists import split_tags
from onnxferry.data.splits import TEST, TRAIN
from onnxferry.errors import DataError, ImageError
from onnxferry.image.bit_depth import BRIGHTEST, FULL_RANGE, white_level_of_set
from onnxferry.image.decoding import decode
from onnxferry.image.transparency import ON_BLACK
from onnxferry.model.labels import MAX_CLASSES
from onnxferry.model.tasks import Answers
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.parallel import chunked, map_ahead
from onnxferry.system.progress import Progress

_SIDE_TO_COMPARE = 256
_EXAMINED = np.dtype(
    [
        ("fingerprint", FINGERPRINT),
        ("version_1_digest", FINGERPRINT["digest"]),
        ("shape", "i4", 3),
        ("brightest", "i4"),
    ]
)

_log = logging.getLogger(__name__)


@dataclass
class Listing:
    layout: str
    paths: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    splits: list[int | None] = field(default_factory=list)
    """None where the data names no split."""
    groups: list[list[str]] = field(default_factory=list)
    """Columns of keys. Rows that share one stay in one split."""
    read_as_in_version_1: bool = True
    """False if it took splits or groups from names that 0.1.0 passed over."""

    def add(self, path: str, label: str, split: int | None) -> None:
        self.paths.append(path)
        self.labels.append(label)
        self.splits.append(split)

    def extend(self, other: "Listing", split: int | None) -> None:
        """`split` is for the rows that name none."""
        before, added = len(self.paths), len(other.paths)
        self.paths += other.paths
        self.labels += other.labels
        self.splits += [split if own is None else own for own in other.splits]
        columns = zip_longest(self.groups, other.groups)
        self.groups = [(mine or [""] * before) + (theirs or [""] * added) for mine, theirs in columns]
        self.read_as_in_version_1 = False


def listed_dataset(name: str, listing: Listing, progress: Progress, multi_label: bool = False) -> Dataset:
    """Decode every file once, so that a bad one is named now and not in the middle of a long job."""
    good: list[int] = []
    unreadable: dict[int, str] = {}
    examined = np.zeros(len(listing.paths), _EXAMINED)
    tasks = map_ahead(lambda paths: list(map(_examine, paths)), chunked(listing.paths, 16), usable_cpus())
    for row, found in enumerate(result for task in tasks for result in task):
        if isinstance(found, str):
            _log.warning("%s It is left out.", found)
            unreadable[row] = found
        else:
            good.append(row)
            examined[row] = found
        if row % 64 == 0:
            progress("Checking images", row, len(examined))
    if not good:
        raise DataError(f"None of the {len(examined):,} images in {name} can be read. {unreadable[0]}")

    labels, targets = _numbered(name, listing, good, unreadable, multi_label)
    examined, splits = examined[good], [listing.splits[row] for row in good]
    unsplit = Unsplit(
        np.array(listing.paths, object)[good],
        targets,
        examined["fingerprint"],
        np.array([split or TRAIN for split in splits], np.int64),
        np.array([split == TRAIN for split in splits]),
        [[column[row] for row in good] for column in listing.groups],
        listing.read_as_in_version_1
        and (TEST in splits or np.array_equal(examined["fingerprint"]["digest"], examined["version_1_digest"])),
    )
    height, width = np.median(examined["shape"][:, :2], axis=0).astype(int).tolist()
    return assemble(
        name,
        labels,
        unsplit,
        fingerprint=set_fingerprint(examined["version_1_digest"]),
        image_size=(height, width),
        channels=int(examined["shape"][:, 2].max()),
        unreadable=tuple(unreadable.values()),
        layout=listing.layout,
        white_level=white_level_of_set(examined["brightest"]),
    )


def _numbered(
    name: str, listing: Listing, good: list[int], unreadable: dict[int, str], multi_label: bool
) -> tuple[tuple[str, ...], Answers]:
    """The labels, and the targets of the `good` rows."""
    names = split_tags(name, listing.labels) if multi_label else [[label] for label in listing.labels]
    labels = tuple(sorted({label for row in good for label in names[row]}))
    if not 0 < len(labels) <= MAX_CLASSES:
        raise DataError(f"{name} has {len(labels):,} classes, and may have 1 to {MAX_CLASSES:,}.")
    numbers = {label: number for number, label in enumerate(labels)}
    for row, reason in unreadable.items():
        if lost := [label for label in names[row] if label not in numbers]:
            raise DataError(f"No image of {lost[0]!r} in {name} can be read. {reason}")
    if not multi_label:
        return labels, np.array([numbers[listing.labels[row]] for row in good], np.int64)
    require_room_for_tags(name, len(good), len(labels))
    targets = np.zeros((len(good), len(labels)), bool)
    for flags, row in zip(targets, good, strict=True):
        flags[[numbers[label] for label in names[row]]] = True
    return labels, targets


def _examine(path: str) -> tuple[Any, ...] | str:
    """A row of `_EXAMINED`, or why the image cannot be read."""
    try:
        image = decode(path, _SIDE_TO_COMPARE)
        brightest = image.info.get(BRIGHTEST, 0)
        # Models record a data set by these pixels, which are too dark or pale to tell some pictures apart.
        may_differ = brightest or ON_BLACK in image.info
        as_in_version_1 = decode(path, _SIDE_TO_COMPARE, FULL_RANGE, pale_on_black=False) if may_differ else None
    except ImageError as error:
        return str(error)
    pixels = digest(image.tobytes())
    return (
        (pixels, thumbnail(image), min(image.size) <= LARGEST_TINY_SIDE, 0),
        digest(as_in_version_1.tobytes()) if as_in_version_1 else pixels,
        (image.height, image.width, len(image.mode)),
        brightest,
    )
