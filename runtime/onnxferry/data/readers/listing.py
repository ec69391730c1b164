"""From a list of image files and their labels to a data set: check each file, and fingerprint it."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxferry.data.assembly import Unsplit, assemble
from onnxferry.data.dataset import Dataset, loose_name
from onnxferry.data.fingerprints import FINGERPRINT, digest, set_fingerprint
from onnxferry.data.near_copies import LARGEST_TINY_SIDE, thumbnail
from onnxferry.data.splits import TRAIN
from onnxferry.errors import DataError, ImageError
from onnxferry.image.bit_depth import BRIGHTEST, FULL_RANGE, white_level_of_set
from onnxferry.image.decoding import decode
from onnxferry.model.labels import MAX_CLASSES
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.parallel import chunked, map_ahead
from onnxferry.system.progress import Progress

_SIDE_TO_COMPARE = 256
_EXAMINED = np.dtype(
    [
        ("fingerprint", FINGERPRINT),
        ("full_range_digest", FINGERPRINT["digest"]),
        ("shape", "i4", 3),
        ("brightest", "i4"),
    ]
)

_log = logging.getLogger(__name__)


@dataclass
class Listing:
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


def listed_dataset(name: str, listing: Listing, progress: Progress) -> Dataset:
    """Decode every file once, so that a bad one is named now and not in the middle of a long job."""
    _require_single_labels(name, listing.labels)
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

    labels = tuple(sorted({listing.labels[row] for row in good}))
    if len(labels) > MAX_CLASSES:
        raise DataError(f"{name} has {len(labels):,} classes, over the limit of {MAX_CLASSES:,}.")
    numbers = {label: number for number, label in enumerate(labels)}
    for row, reason in unreadable.items():
        if listing.labels[row] not in numbers:
            raise DataError(f"No image of {listing.labels[row]!r} in {name} can be read. {reason}")
    examined, splits = examined[good], [listing.splits[row] for row in good]
    unsplit = Unsplit(
        np.array(listing.paths, object)[good],
        np.array([numbers[listing.labels[row]] for row in good], np.int64),
        examined["fingerprint"],
        np.array([split or TRAIN for split in splits], np.int64),
        np.array([split == TRAIN for split in splits]),
        [[column[row] for row in good] for column in listing.groups],
        listing.read_as_in_version_1,
    )
    height, width = np.median(examined["shape"][:, :2], axis=0).astype(int).tolist()
    return assemble(
        name,
        labels,
        unsplit,
        fingerprint=set_fingerprint(examined["full_range_digest"]),
        image_size=(height, width),
        channels=int(examined["shape"][:, 2].max()),
        unreadable=tuple(unreadable.values()),
        white_level=white_level_of_set(examined["brightest"]),
    )


def _examine(path: str) -> tuple[Any, ...] | str:
    """A row of `_EXAMINED`, or why the image cannot be read."""
    try:
        image = decode(path, _SIDE_TO_COMPARE)
        brightest = image.info.get(BRIGHTEST, 0)
        # Models record a data set by these pixels, which are too dark to tell two 10-bit pictures apart.
        at_full_range = decode(path, _SIDE_TO_COMPARE, FULL_RANGE) if brightest else None
    except ImageError as error:
        return str(error)
    pixels = digest(image.tobytes())
    return (
        (pixels, thumbnail(image), max(image.size) <= LARGEST_TINY_SIDE, 0),
        digest(at_full_range.tobytes()) if at_full_range else pixels,
        (image.height, image.width, len(image.mode)),
        brightest,
    )


def _require_single_labels(name: str, labels: Sequence[str]) -> None:
    """Refuse `daisy;roses`. A comma or a space is also ordinary inside one name, so it takes more to tell."""
    whole = {loose_name(label): label for label in set(labels)}

    def parts(label: str, separators: str) -> set[str]:
        return {loose_name(part.strip(" []'\"")) for part in re.split(separators, label) if part.strip()}

    uses = Counter(part for label in whole.values() for part in parts(label, r"[;|]|(?<=['\"]),"))
    for label in sorted(whole.values()):
        strict = parts(label, r"[;|]|(?<=['\"]),")
        lists = [each for each in (parts(label, ","), parts(label, " ")) if len(each) > 1 and each <= whole.keys()]
        if lists or (len(strict) > 1 and any(uses[part] > 1 for part in strict)):
            raise DataError(
                f"The label {label!r} in {name} is a list of classes, and a classifier learns one to an image. "
                "Keep one of them or, if the mixture is a class of its own, join them with +."
            )
