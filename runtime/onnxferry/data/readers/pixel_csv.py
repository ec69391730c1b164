"""A CSV file whose rows hold a label and a square grey image, as Kaggle has MNIST and FER-2013."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnxferry.arrays import Pixels
from onnxferry.data import Dataset
from onnxferry.data.readers.arrays import array_dataset
from onnxferry.data.readers.csv_columns import loose_split
from onnxferry.data.readers.csv_list import SEPARATORS, lists_in, read_list
from onnxferry.data.readers.split_names import split_of_file
from onnxferry.data.splits import TRAIN
from onnxferry.errors import DataError
from onnxferry.system.progress import Progress

_LEAST_PIXELS = 64
_PIXEL_TITLE = re.compile(r"(?:pixel|px|p)?[_ ]?\d+(?:x\d+)?|pixels")
_LABEL_TITLES = ("label", "labels", "class", "emotion", "target", "digit", "y")
_SPLIT_TITLES = ("usage", "split")


def holds_pixels(path: Path) -> bool:
    return bool(_files(path))


def read_pixel_csv(path: Path, progress: Progress) -> Dataset:
    """`path` may be a folder with a file for each split. One that has no labels is passed over."""
    rows = []
    for file in _files(path):
        progress(f"Reading {file.name}", 0, 0)
        rows += [(label, image, split or split_of_file(file)) for label, image, split in _rows(file)]
    if not rows:
        raise DataError(f"{path} holds pixels, but no column of labels: call it label.")
    names, images, splits = zip(*rows, strict=True)
    if len({image.shape for image in images}) > 1:
        raise DataError(f"The images in {path} differ in size.")
    is_numbered = all(name.isdecimal() for name in set(names))
    labels = tuple(sorted(set(names), key=int if is_numbered else str))
    numbers = {label: number for number, label in enumerate(labels)}
    targets, given = np.array([numbers[name] for name in names]), np.array([split or TRAIN for split in splits])
    facts = {"layout": "a CSV of pixels", "numbered": is_numbered, "is_for_training": None not in splits}
    return array_dataset(str(path), labels, np.stack(images), targets, given, **facts)


def _files(path: Path) -> list[Path]:
    def is_of_pixels(file: Path) -> bool:
        with file.open("rb") as opened:
            top = opened.read(2**16).replace(b"\0", b"")
        return re.search(
            rb"(?:\b[0-9]{1,3}(?:\.0)?[,;\t ]){%d}" % (_LEAST_PIXELS - 1), top
        ) is not None and not re.search(rb"(?i)\.(?:jpe?g|png|bmp|tiff?|webp)\b", top)

    return list(filter(is_of_pixels, lists_in(path) if path.is_dir() else [path] * path.is_file()))


def _rows(path: Path) -> Iterator[tuple[str, Pixels, int | None]]:
    lines = [
        (number, line) for number, line in enumerate(read_list(path).splitlines(), 1) if line.strip(f"{SEPARATORS} ")
    ]
    separator = max(SEPARATORS, key=lines[-1][1].count)
    if not (lines := [(number, line) for number, line in lines if separator in line]):  # Pixels alone.
        return
    titles = [cell.strip().lower() for cell in next(csv.reader([lines[0][1]], delimiter=separator))]
    label: int | None
    split: int | None
    if all(title.isdecimal() for title in titles):  # With no header, the label comes first.
        label, split, pixels = 0, None, slice(1, None)
    else:
        label, split = (
            next((titles.index(each) for each in names if each in titles), None)
            for names in (_LABEL_TITLES, _SPLIT_TITLES)
        )
        columns = [index for index, title in enumerate(titles) if _PIXEL_TITLE.fullmatch(title)] or [0]
        pixels, lines = slice(columns[0], columns[-1] + 1), lines[1:]
    if label is None:
        return
    for number, line in lines:
        cells = line.replace('"', "").split(separator)
        try:
            values = np.fromstring(" ".join(cells[pixels]), np.float32, sep=" ")
        except ValueError:
            values = np.empty(0, np.float32)
        side = math.isqrt(len(values))
        if (
            len(cells) != len(titles)
            or not side
            or side**2 != len(values)
            or (values != values.clip(0, 255).round()).any()
        ):
            raise DataError(f"{path}, line {number} is not a label and a square of whole numbers from 0 to 255.")
        if not cells[label].strip():
            raise DataError(f"{path}, line {number} has no label.")
        image = values.astype(np.uint8).reshape(side, side, 1)
        yield cells[label].strip(), image, None if split is None else loose_split(cells[split].strip())
