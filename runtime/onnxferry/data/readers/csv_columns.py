"""Tell which of a list's other columns hold its splits, and which its groups, by their titles and their values."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnxferry.data.dataset import loose_name
from onnxferry.data.readers.split_names import split_named, split_within
from onnxferry.data.splits import TEST, TRAIN, VALIDATION
from onnxferry.errors import DataError

SPLIT_TITLES = ("split", "subset", "set", "partition", "datasplit")

_GROUP_TITLE = re.compile(
    r"(?:group|patient|subject|person|participant|individual|donor|writer|case|study|series|lesion|specimen|slide"
    r"|video|clip|sequence|burst|session|k?fold)(?:u?id|no|nr|number|name|code)?|pid"
)
_ID_TITLE = re.compile(r"(?!(?:image|img|file|row|sample)?id$).*(?:id|code|serial)")
_TRUTH = {**dict.fromkeys(("1", "true", "yes"), True), **dict.fromkeys(("0", "false", "no"), False)}
_ABBREVIATIONS = {"tr": TRAIN, "trn": TRAIN, "va": VALIDATION, "te": TEST, "tst": TEST}
_NO_GROUP = {"unknown", "n/a", "#n/a", "na", "nan", "none", "null", "-1", "-", "?"}
_LEAST_GROUPS = 10
_MOST_SPLIT_NAMES = 6

Table = Mapping[str, Sequence[str]]
"""Cells by the column's title, in lower case and without punctuation."""


def find_splits(
    path: Path, table: Table, labels: Sequence[str], lines: Sequence[int]
) -> tuple[list[str], list[int | None]]:
    """The titles of the columns that hold splits, and each row's split."""
    found = {
        title: splits for title, cells in table.items() if (splits := _as_splits(path, title, cells, labels, lines))
    }
    merged: list[int | None] = [None] * len(lines)
    for title, splits in found.items():
        for row, split in enumerate(splits):
            if split is not None and merged[row] not in (None, split):
                raise DataError(
                    f"{path}, line {lines[row]} has another split in the column {title!r}: keep one column."
                )
            merged[row] = merged[row] if split is None else split
    flagged = {split for splits in found.values() for split in splits}
    # With `is_train` alone, the other rows are for testing; with `is_valid` or an empty cell, for training.
    rest = TEST if flagged == {TRAIN, None} and all(_flag_title(title) == TRAIN for title in found) else TRAIN
    return list(found), [rest if split is None and found else split for split in merged]


def splits_in_paths(names: Sequence[str], labels: Sequence[str]) -> list[int | None]:
    """For paths such as `train/1.jpg`, `val/cat/1.jpg` and `cat/test/1.jpg`."""

    def split_of(name: str, label: str) -> int | None:
        folders = [each for each in name.split("/")[-3:-1] if loose_name(each) != loose_name(label)]
        return next((split for each in folders if (split := split_named(each)) is not None), None)

    splits = list(map(split_of, names, labels))
    return splits if TRAIN in splits else [None] * len(splits)


def is_group_title(title: str) -> bool:
    return _GROUP_TITLE.fullmatch(title) is not None


def group_keys(cells: Sequence[str]) -> list[str]:
    """Empty for a row that is in no group."""
    return ["" if (key := cell.casefold()) in _NO_GROUP else key for cell in cells]


def find_groups(path: Path, table: Table, labels: Sequence[str], splits: Sequence[int | None]) -> list[str]:
    """The titles of the columns whose rows must stay together, such as a patient's photos."""
    titles = []
    for title, cells in table.items():
        keys = group_keys(cells)
        filled = [row for row, key in enumerate(keys) if key]
        count = len({keys[row] for row in filled})
        if title == "group":
            titles.append(title)
        elif _GROUP_TITLE.fullmatch(title):
            if len({(labels[row], keys[row]) for row in filled}) <= len(set(labels)) and len(filled) == len(keys):
                continue  # With one value to a class, no split could keep them apart.
            if 0 < count < 3 and not any(splits) and len(filled) == len(keys):
                raise DataError(
                    f"The column {title!r} of {path} is named as a group, but has too few values to give three "
                    "splits: add a split column, or remove it."
                )
            titles.append(title)
        elif max(_LEAST_GROUPS, 2 * len(set(labels))) <= count < len(filled):
            is_id, one_label, one_split = (
                _ID_TITLE.fullmatch(title),
                *(len({(keys[row], values[row]) for row in filled}) == count for values in (labels, splits)),
            )
            if is_id and not one_split:
                raise DataError(
                    f"The column {title!r} of {path} looks like a group, but its values are in several splits: "
                    "call it group to keep them together, or remove it."
                )
            # Where rows that share a value always share a label, the value gives the answer away.
            titles += [title] * bool(one_split and (is_id or one_label))
    return titles


def loose_split(cell: str) -> int | None:
    """Also for `PublicTest`, `test_a` and `te`."""
    if (split := split_named(cell)) is not None:
        return split
    return found[0] if (found := split_within(cell)) else _ABBREVIATIONS.get(cell.lower())


def _flag_title(title: str) -> int | None:
    return split_named(title.removeprefix("is"))


def _as_splits(
    path: Path, title: str, cells: Sequence[str], labels: Sequence[str], lines: Sequence[int]
) -> list[int | None] | None:
    values = {cell.lower() for cell in cells} - {""}
    if (flag := _flag_title(title)) is not None and values and values <= _TRUTH.keys():
        flagged = [flag if _TRUTH.get(cell.lower()) else None for cell in cells]
        if flag == VALIDATION and flagged.count(None) < len(cells) / 2:  # `valid` may be a mark of quality.
            raise _doubtful_column(path, title)
        return flagged
    splits = {cell: split_named(cell) for cell in set(cells) - {""}}
    # Where the label gives the value, `train` is more likely a vehicle.
    may_be_splits = len(splits) <= _MOST_SPLIT_NAMES and len(set(zip(labels, cells, strict=True))) > len(set(labels))
    if may_be_splits and TRAIN in (loose := {cell: loose_split(cell) for cell in splits}).values():
        splits = loose
    named = set(splits.values()) - {None}
    is_train_and_other = may_be_splits and len(splits) <= 3 and any(split_named(cell) == TRAIN for cell in splits)
    if not (title in SPLIT_TITLES or (named and None not in splits.values()) or {TRAIN} < named or is_train_and_other):
        return None
    for cell, line in zip(cells, lines, strict=True):
        if cell and splits[cell] is None:
            raise DataError(
                f"{path}, line {line} has the split {cell!r} in the column {title!r}: "
                "use train, validation or test, or remove that column."
            )
    if named and TRAIN not in named and title not in SPLIT_TITLES:
        if "" in cells:  # A note such as "test" on a few rows.
            raise _doubtful_column(path, title)
        if len(named) == 1:
            return None
    return [splits.get(cell) for cell in cells] if named else None


def _doubtful_column(path: Path, title: str) -> DataError:
    return DataError(
        f"The column {title!r} of {path} may or may not give the splits: call it split, "
        "with train, validation or test in it, or remove it."
    )
