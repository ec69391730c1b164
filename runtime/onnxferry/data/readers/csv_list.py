"""A CSV list of paths and labels, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from onnxferry.data import Dataset
from onnxferry.data.dataset import listed, loose_name
from onnxferry.data.readers.csv_columns import (
    SPLIT_TITLES,
    find_groups,
    find_splits,
    group_keys,
    is_group_title,
    splits_in_paths,
)
from onnxferry.data.readers.image_finder import find_images
from onnxferry.data.readers.label_lists import JOINER, MULTI_LABEL_ADVICE, require_single_labels
from onnxferry.data.readers.listing import Listing, listed_dataset
from onnxferry.data.readers.split_names import is_named_for_training
from onnxferry.data.splits import TRAIN
from onnxferry.errors import DataError, first_line
from onnxferry.image.files import is_clutter, is_image_name
from onnxferry.system.progress import Progress
from onnxferry.system.text import read_text

MAX_CSV_BYTES = 2**30

# Each column's names, the likeliest first.
_COLUMNS = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "imagefile", "imagename", "image", "img"),
    "label": ("label", "labels", "classname", "class", "category", "target"),
}
_NOT_LABELS = {*SPLIT_TITLES, "group", "id", "index"}
_TITLES_OF_VERSION_1 = {"split", "subset", "group"}
SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50

_ID_TITLES = ("imageid", "imgid", "imgname", "fname", "idcode", "id", "name")
_LOOSER_LABELS = ("diagnosis", "dx", "breed", "species", "level", "classid", "labelid", "categoryid", "tags")
_NUMBERED_LABEL = re.compile(r"(?:label|tag|class|category)s?\d+")
_ONES, _ZEROS = ("1", "1.0", "true", "yes", "x"), ("0", "0.0", "false", "no", "")
_FLAGS = (*_ONES, *_ZEROS, "-1", "-1.0")

Columns = dict[str, int]


class NoLabelsError(DataError):
    """A CSV file is not a list of labelled images."""


def read_csv(path: Path, progress: Progress, multi_label: bool = False) -> Dataset:
    return dataset_of_list(path, list_csv(path, multi_label), progress, multi_label)


def dataset_of_list(path: Path, listing: Listing, progress: Progress, multi_label: bool) -> Dataset:
    if not multi_label:
        require_single_labels(str(path), listing.labels, ", ")
    return listed_dataset(str(path), listing, progress, multi_label)


def lists_in(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".csv", ".tsv"))
    return [path for path in files if path.is_file() and not is_clutter(path.name) and "submi" not in path.name.lower()]


def read_list(path: Path) -> str:
    try:
        return read_text(path, MAX_CSV_BYTES)
    except ValueError as error:
        raise DataError(f"Cannot read {path} as a CSV list: {first_line(error)}.") from error


def list_csv(path: Path, multi_label: bool = False) -> Listing:
    try:
        return _parse(path, read_list(path), multi_label)
    except csv.Error as error:
        raise DataError(f"{path} is not a CSV file: {first_line(error)}.") from error


def _parse(path: Path, text: str, multi_label: bool) -> Listing:
    separator, columns, first, header = _find_layout(path, text)
    listing, one_hot = Listing("a CSV list"), [index for name, index in columns.items() if name.startswith("class")]
    if multi_label and not one_hot:
        columns |= _numbered_labels(header)
    labelling = sorted({index for name, index in columns.items() if name.startswith("label")})
    width = len(header) or (max(columns.values()) + 1 if multi_label else None)
    spellings: dict[str, tuple[str, int]] = {}
    row_of: dict[str, int] = {}
    others = {index: list[str]() for index in range(len(header)) if index not in columns.values()}
    lines, names = list[int](), list[str]()
    for line, row in _rows(text, separator):
        if line < first or row == header:
            continue
        row += [""] * (max(len(header), 1 + max(columns.values())) - len(row))
        where = f"{path}, line {line}"
        given = _marked(where, header, row, one_hot) if one_hot else [row[index] for index in labelling if row[index]]
        name, label = row[columns["path"]], unicodedata.normalize("NFC", JOINER.join(given))
        has_ids = multi_label and not is_image_name(names[0] if names else name)
        if not label and not (is_image_name(name) or has_ids):  # A note under the table.
            continue
        if not name:
            raise DataError(f"{where} has no path.")
        if any(mark in cell for cell in (name, *given) for mark in "\n\0") or (width and any(row[width:])):
            raise DataError(
                f"{where} does not fit the header: look for a stray {separator!r}, quotation mark or line break."
            )
        file = str(path.parent / name.replace("\\", "/"))
        if multi_label:
            label += JOINER * bool(one_hot)
        elif one_hot and not label:  # A picture of no class.
            continue
        else:
            earlier = (listing.labels[row_of[file]], lines[row_of[file]]) if file in row_of else (label, line)
            _require_one_label(where, name, label, spellings.setdefault(loose_name(label), (label, line)), earlier)
        if file in row_of:
            listing.labels[row_of[file]] += (JOINER + label) * multi_label
            for index, column in others.items() if multi_label else ():
                _refuse_flag(where, header[index], column[row_of[file]], row[index])
        else:
            row_of[file] = len(lines)
            listing.add(file, label, None)
            names.append(name.replace("\\", "/"))
            lines.append(line)
            for index, column in others.items():
                column.append(row[index])
    if not listing.paths:
        raise DataError(f"{path} lists no images.")
    listing.paths = find_images(path, names)
    table: dict[str, list[str]] = {}
    for index, column in others.items():
        if table.setdefault(_title(header[index]) or f"column {index + 1}", column) != column:
            raise DataError(f"{path} has two columns called {header[index]!r}.")
    _add_splits_and_groups(listing, path, table, names, lines)
    return listing


def _marked(where: str, header: list[str], row: list[str], one_hot: list[int]) -> list[str]:
    if not set(cells := [row[index].lower() for index in one_hot]) <= {*_ONES, *_ZEROS}:
        raise DataError(f"{where} has something other than 0 or 1 under a class.")
    classes = (header[index] for index, cell in zip(one_hot, cells, strict=True) if cell in _ONES)
    return [name for name in classes if name.lower() not in ("unlabeled", "unlabelled")]


def _refuse_flag(where: str, title: str, earlier: str, cell: str) -> None:
    """Some lists have a row for every tag, and a column that says whether it is there."""
    if earlier != cell and all(each and each.lower() in _FLAGS for each in (earlier, cell)):
        raise DataError(
            f"{where}: the column {title!r} may say which tags are absent. "
            "Keep only the rows of tags that are there, and remove that column."
        )


def _require_one_label(where: str, name: str, label: str, spelt: tuple[str, int], earlier: tuple[str, int]) -> None:
    """`spelt` and `earlier` are a label and its line: the first like `label`, and the first for this image."""
    if not label:
        raise DataError(f"{where} has no label. {MULTI_LABEL_ADVICE} An empty cell then means none.")
    if JOINER in label:
        raise DataError(f"{where} has the classes {listed(label.split(JOINER))}. {MULTI_LABEL_ADVICE}")
    if spelt[0] != label:
        raise DataError(f"{where} has the label {label!r}, but line {spelt[1]} has {spelt[0]!r}: spell it one way.")
    if earlier[0] != label:
        raise DataError(
            f"{where} labels {name} {label!r}, but line {earlier[1]} labels it {earlier[0]!r}. {MULTI_LABEL_ADVICE}"
        )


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
    tops = {separator: list(islice(_rows(text[:100_000], separator), _ROWS_ABOVE_HEADER)) for separator in SEPARATORS}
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
    for separator, top in tops.items():
        for position, (line, row) in enumerate(top):
            if columns := _looser_columns(row, [cells for _, cells in top[position + 1 :] if len(cells) == len(row)]):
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
    raise NoLabelsError(f"{path} has no header row with the columns path and label.")


def _looser_columns(header: list[str], rows: list[list[str]]) -> Columns:
    """A column of files or ids, with one that must be the label, or with a column of 0 and 1 for each class."""
    titles = list(map(_title, header))
    images = next((titles.index(name) for name in (*_COLUMNS["path"], *_ID_TITLES) if name in titles), None)
    others = [index for index, title in enumerate(titles) if index != images and title and title not in _NOT_LABELS]
    if images is None or not rows:
        return {}
    if label := next((name for name in (*_COLUMNS["label"], *_LOOSER_LABELS) if name in titles), None):
        return {"path": images, "label": titles.index(label)}
    if len(others) == 1 and not is_group_title(titles[others[0]]) and not is_image_name(rows[0][others[0]]):
        return {"path": images, "label": others[0]}
    if len(others) > 1 and all(row[index].lower() in _FLAGS for row in rows for index in others):
        return {"path": images} | {f"class {index}": index for index in others}
    return {"path": images} | numbered if (numbered := _numbered_labels(header)) else {}


def _numbered_labels(header: list[str]) -> Columns:
    """Such as `tag1`, `tag2` and `tag3`."""
    return {f"label {index}": index for index, cell in enumerate(header) if _NUMBERED_LABEL.fullmatch(_title(cell))}


def _title(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells
