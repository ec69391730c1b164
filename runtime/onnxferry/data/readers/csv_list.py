"""A CSV list of paths and labels, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from onnxferry.data import Dataset
from onnxferry.data.dataset import loose_name
from onnxferry.data.readers.csv_columns import SPLIT_TITLES, find_groups, find_splits, group_keys, splits_in_paths
from onnxferry.data.readers.label_lists import require_single_labels
from onnxferry.data.readers.listing import Listing, listed_dataset
from onnxferry.data.readers.split_names import is_named_for_training
from onnxferry.data.splits import TRAIN
from onnxferry.errors import DataError, first_line
from onnxferry.image.files import is_image_name
from onnxferry.system.progress import Progress

MAX_CSV_BYTES = 2**30

# Each column's names, the likeliest first.
_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img"),
    "label": ("label", "labels", "classname", "class", "category", "target"),
}
_NOT_LABELS = {*SPLIT_TITLES, "group", "id", "index"}
_TITLES_OF_VERSION_1 = {"split", "subset", "group"}
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50

Columns = dict[str, int]


def read_csv(path: Path, progress: Progress) -> Dataset:
    listing = list_csv(path)
    require_single_labels(str(path), listing.labels, ", ")
    return listed_dataset(str(path), listing, progress)


def list_csv(path: Path) -> Listing:
    try:
        if path.stat().st_size > MAX_CSV_BYTES:
            raise DataError(f"{path} is over the limit of 1 GB for a list.")
        return _parse(path, path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it from the spreadsheet as CSV UTF-8.") from error
    except csv.Error as error:
        raise DataError(f"{path} is not a CSV file: {first_line(error)}.") from error


def _parse(path: Path, text: str) -> Listing:
    separator, columns, first, header = _find_layout(path, text)
    listing = Listing()
    spellings: dict[str, tuple[str, int]] = {}
    listed_as: dict[str, tuple[str, int]] = {}
    others = {index: list[str]() for index in range(len(header)) if index not in columns.values()}
    lines, names = [], []
    for line, row in _rows(text, separator):
        if line < first or row == header:
            continue
        cells = {name: row[index] if index < len(row) else "" for name, index in columns.items()}
        name, label = cells["path"], unicodedata.normalize("NFC", cells["label"])
        if not label and not is_image_name(name):  # A note or a total under the table.
            continue
        where = f"{path}, line {line}"
        if not (name and label):
            raise DataError(f"{where} has no {'label' if name else 'path'}.")
        if "\n" in name + label or "\0" in name + label or (header and any(row[len(header) :])):
            raise DataError(f"{where} does not fit the header: look for a stray {separator!r} or quotation mark.")
        spelling, seen_at = spellings.setdefault(loose_name(label), (label, line))
        if spelling != label:
            raise DataError(f"{where} has the label {label!r}, but line {seen_at} has {spelling!r}: spell it one way.")
        file = str(path.parent / name.replace("\\", "/"))
        earlier, listed_at = listed_as.setdefault(file, (label, line))
        if earlier != label:
            raise DataError(f"{where} labels {name} {label!r}, but line {listed_at} labels it {earlier!r}.")
        if listed_at == line:
            listing.add(file, label, None)
            names.append(name.replace("\\", "/"))
            lines.append(line)
            for index, column in others.items():
                column.append(row[index] if index < len(row) else "")
    if not listing.paths:
        raise DataError(f"{path} lists no images.")
    table: dict[str, list[str]] = {}
    for index, column in others.items():
        if table.setdefault(_title(header[index]) or f"column {index + 1}", column) != column:
            raise DataError(f"{path} has two columns called {header[index]!r}.")
    _add_splits_and_groups(listing, path, table, names, lines)
    return listing


def _add_splits_and_groups(
    listing: Listing, path: Path, table: dict[str, list[str]], names: list[str], lines: list[int]
) -> None:
    split_titles, splits = find_splits(path, table, listing.labels, lines)
    if not split_titles:
        splits = splits_in_paths(names, listing.labels)
    is_split_by_paths = not split_titles and any(splits)
    rest = {title: cells for title, cells in table.items() if title not in split_titles}
    group_titles = find_groups(path, rest, listing.labels, splits)
    listing.splits = [TRAIN] * len(splits) if is_named_for_training(path) and not any(splits) else splits
    listing.groups = [group_keys(table[title]) for title in group_titles]
    has_placeholders = any(
        keys.count("") > table[title].count("") for title, keys in zip(group_titles, listing.groups, strict=True)
    )
    listing.read_as_in_version_1 = {*split_titles, *group_titles} <= _TITLES_OF_VERSION_1 and not (
        is_split_by_paths or has_placeholders
    )


def _find_layout(path: Path, text: str) -> tuple[str, Columns, int, list[str]]:
    """The separator, the columns, the line on which the data starts, and the header if there is one."""
    tops = {separator: list(islice(_rows(text[:100_000], separator), _ROWS_ABOVE_HEADER)) for separator in _SEPARATORS}
    for separator, top in tops.items():
        for line, row in top:
            titles = list(map(_title, row))
            columns = {
                column: titles.index(title)
                for column, names in _COLUMNS.items()
                if (title := next((name for name in names if name in titles), None))
            }
            if {"path", "label"} <= columns.keys():
                if repeated := [titles[index] for index in columns.values() if titles.count(titles[index]) > 1]:
                    raise DataError(f"{path}, line {line} has two columns called {repeated[0]!r}.")
                return separator, columns, line + 1, row
    # With no header that we know, two columns of which one names images can mean only one thing.
    for separator, top in tops.items():
        for line, row in top:
            filled = [index for index, cell in enumerate(row) if cell]
            if len(filled) == 2 and sum(is_image_name(row[index]) for index in filled) == 1:
                image, label = sorted(filled, key=lambda index: not is_image_name(row[index]))
                above = {_title(cell) for at, cells in top if at < line for cell in cells[label : label + 1]}
                if not above & _NOT_LABELS:
                    return separator, {"path": image, "label": label}, line, []
    raise DataError(f"{path} has no header row with the columns path and label.")


def _title(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells
