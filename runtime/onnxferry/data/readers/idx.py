"""The IDX files in which MNIST and its relatives come."""

import gzip
import hashlib
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from onnxferry.arrays import Pixels
from onnxferry.data.dataset import Dataset, Samples
from onnxferry.data.fingerprints import digest, set_fingerprint
from onnxferry.data.readers.arrays import array_dataset
from onnxferry.data.splits import TEST, TRAIN
from onnxferry.errors import DataError, first_line

PARTS = ("train-images", "train-labels", "t10k-images", "t10k-labels")
MAX_IDX_BYTES = 2**31

_FILE_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-.]idx\d[-.]ubyte(?:\.gz)?", re.I)
_UNSIGNED_BYTES = b"\0\0\x08"
_EMNIST_TRAINING_COUNTS = (697_932, 124_800, 112_800)  # ByClass and ByMerge, Letters, Balanced.


@dataclass(frozen=True)
class IdxFile:
    path: Path
    array: Pixels
    sha256: str
    """Of the uncompressed bytes, since copies are often recompressed."""


def file_name(part: str) -> str:
    return f"{part}-idx{3 if part.endswith('images') else 1}-ubyte.gz"


def find_idx_files(folder: Path) -> dict[str, Path]:
    """The IDX files in `folder`, or in the `raw` folder that torchvision makes, by part."""
    found: dict[str, Path] = {}
    for path in sorted([*folder.glob("*"), *folder.glob("raw/*")]):
        if (match := _FILE_NAME.fullmatch(path.name)) and path.is_file():
            part = f"{match[1]}-{match[2]}".lower().replace("test", "t10k")
            other = found.setdefault(part, path)
            if other.name[: match.start(1)] != path.name[: match.start(1)]:
                raise DataError(f"{folder} has both {other.name} and {path.name}: keep one set to a folder.")
    return found


def read_idx(path: Path, part: str) -> IdxFile:
    dimensions = 3 if part.endswith("images") else 1
    try:
        with path.open("rb") as stored:
            # Browsers unpack a .gz and keep its name.
            file = gzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            header = file.read(4 + 4 * dimensions)
            if header[:4] != _UNSIGNED_BYTES + bytes([dimensions]) or len(header) < 4 + 4 * dimensions:
                raise DataError(f"{path} is not an IDX file of {part.split('-')[1]}.")
            shape = np.frombuffer(header, ">u4", offset=4).tolist()
            size = math.prod(shape)
            if not 0 < size <= MAX_IDX_BYTES:
                raise DataError(f"{path} declares the shape {shape}; it must hold between 1 byte and 2 GB.")
            body = bytearray()
            # In steps, so that a false header cannot make us reserve memory that the file does not fill.
            while len(body) <= size and (block := file.read(1 << 22)):
                body += block
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {first_line(error)}.") from error
    if len(body) != size:
        raise DataError(f"{path} is {'shorter' if len(body) < size else 'longer'} than its header says.")
    sha256 = hashlib.sha256(header)
    sha256.update(body)
    return IdxFile(path, np.frombuffer(body, np.uint8).reshape(shape), sha256.hexdigest())


def idx_dataset(name: str, files: dict[str, IdxFile], labels: tuple[str, ...] | None = None) -> Dataset:
    """Build a data set from the training pair, the test pair, or both."""
    pairs = {split: _pair(files, prefix) for split, prefix in ((TRAIN, "train"), (TEST, "t10k"))}
    present = [samples for samples in pairs.values() if samples is not None]
    if len({samples.images.shape[1:] for samples in present}) > 1:
        raise DataError(f"The training and test images in {name} differ in size.")
    everything = present[0] if len(present) == 1 else present[0] + present[1]
    given = np.concatenate([np.full(len(samples), split) for split, samples in pairs.items() if samples])
    images, facts = everything.images, dict[str, Any](layout="IDX files", numbered=not labels)
    if any(map(_is_emnist, files.values())):
        # Models record the images as they are stored.
        facts["fingerprint"] = set_fingerprint([digest(image.tobytes()) for image in images])
        images = np.ascontiguousarray(images.swapaxes(1, 2))
    if labels:
        return array_dataset(name, labels, images, everything.targets, given, named_set=name, **facts)
    numbers, targets = np.unique(everything.targets, return_inverse=True)
    return array_dataset(name, tuple(map(str, numbers)), images, targets, given, **facts)


def _is_emnist(file: IdxFile) -> bool:
    """Its images are stored column by column. Renamed files are told by their shape."""
    is_named = file.path.name.lower().startswith("emnist")
    return file.array.shape[1:] == (28, 28) and (is_named or len(file.array) in _EMNIST_TRAINING_COUNTS)


def _pair(files: dict[str, IdxFile], prefix: str) -> Samples | None:
    images, labels = files.get(f"{prefix}-images"), files.get(f"{prefix}-labels")
    if images and labels:
        if len(images.array) != len(labels.array):
            raise DataError(
                f"{images.path} has {len(images.array):,} images, but {labels.path} has {len(labels.array):,} labels."
            )
        return Samples(images.array[..., None], labels.array.astype(np.int64))
    if lone := images or labels:
        raise DataError(f"{lone.path} needs {file_name(prefix + ('-labels' if images else '-images'))} beside it.")
    return None
