"""Class names: what makes a valid list, and how to read one from a file or the command line."""

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxferry.errors import SettingError, first_line
from onnxferry.system.text import read_text

MAX_CLASSES = 100_000
MAX_LABELS_BYTES = 16 * 2**20

_KEYS_OF_NAMES = ("id2label", "label2id", "class_to_idx", "label_names", "class_names", "labels", "classes", "names")
_NUMBERED = re.compile(r"([0-9]{1,9})( *[:,;=\t)] *|\. +| +- +| +)(\S.*)")
_NUMBER_LAST = re.compile(r"(.*?\S)( *[:,;=\t] *| +)([0-9]{1,9})")
_NAMES_IN_YAML = re.compile(r"(?m)^names:((?:.*)(?:\n[ \t\]-].*)*)")
_LIST_ITEM = re.compile(r"""- +(.+)|(["'].*["']),?""")
_HEADER = re.compile(r"(?:class|label)?[ _]?(?:id|index|idx|number|no\.?|#)?[,;\t ]+[\w ]+", re.I)
_WITH_SYNSET = re.compile(r"n[0-9]{8}[:,;\t ]+(\S.*)")


def checked_labels(labels: Sequence[str]) -> tuple[str, ...]:
    # A set or a dict has no order to rely on, and a string would become its letters.
    if isinstance(labels, str) or not isinstance(labels, Sequence):
        raise SettingError(f"labels must be a list of names in output order, not {type(labels).__name__}.")
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise SettingError(f"A classifier needs 2 to {MAX_CLASSES:,} labels, not {len(labels):,}.")
    for label in labels:
        if not isinstance(label, str) or not label.strip():
            raise SettingError(f"Each label must be text that is not blank, not {label!r}.")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise SettingError(f"The label {label!r} is there {count} times; give each class its own name.")
    return tuple(map(str, labels))


def made_distinct(names: Sequence[str]) -> tuple[str, ...]:
    """ImageNet has two classes called crane, and two called maillot."""
    counts = Counter(names)
    return tuple(f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names))


def read_labels(path: Path) -> tuple[str, ...]:
    """Read one name a line, with or without its number or synset; YAML's `names`; or JSON that `names_in` takes."""
    try:
        text = read_text(path, MAX_LABELS_BYTES)
        if path.suffix.lower() == ".json":
            names = names_in(json.loads(text))
        else:
            text = found[1] if (found := _NAMES_IN_YAML.search(text)) else text
            names = names_in_literal(text) or _from_lines(text, is_table=path.suffix.lower() in (".csv", ".tsv"))
    except (OSError, ValueError, RecursionError, csv.Error) as error:
        raise SettingError(f"Cannot read labels from {path}: {first_line(error)}.") from error
    try:
        return checked_labels(made_distinct(names))
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None


def names_in(parsed: Any) -> list[str]:
    """From a list, an object by index or by name, or a config that holds one of those. Raises ValueError."""
    if isinstance(parsed, Mapping):
        if key := next((key for key in _KEYS_OF_NAMES if isinstance(parsed.get(key), Mapping | list)), None):
            return names_in(parsed[key])
        is_by_name = all(type(value) is int for value in parsed.values()) and not all(
            type(key) is int for key in parsed
        )
        pairs = [(value, key) if is_by_name else (key, value) for key, value in parsed.items()]
        if not all(str(number).isdecimal() for number, _ in pairs):
            raise ValueError("it has no id2label, and is not a list of names or an object by index")
        parsed = _in_index_order([(int(number), name) for number, name in pairs])
    if not isinstance(parsed, list | tuple):
        raise ValueError("it is not a list of names or an object by index")
    # Keras gives a synset and a name.
    names = [each[-1] if isinstance(each, list) and len(each) == 2 else each for each in parsed]
    if not all(isinstance(name, str | int) for name in names):
        raise ValueError("its names are not all text")
    return [str(name).strip() for name in names]


def names_in_literal(text: str) -> list[str] | None:
    """If `text` is a list or a dict as Python prints them."""
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return names_in(ast.literal_eval(text.strip())) if text.lstrip().startswith(("[", "{", "(")) else None
    return None


def _from_lines(text: str, is_table: bool) -> list[str]:
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;")]
    if is_table:  # A spreadsheet pads its rows, and quotes some cells.
        lines = [line.rstrip(",;\t") for line in lines]
    if len(lines) == 1:
        return [name.strip(" '\"") for name in re.split("[,;\t]", lines[0].strip("[]"))]
    if not is_table and all(items := [_LIST_ITEM.fullmatch(line) for line in lines]):
        return [(item[1] or item[2]).strip("'\"") for item in items if item]
    for rows in (lines, lines[1:]):  # The first may be a header.
        matches = [match for row in rows if (match := _NUMBERED.fullmatch(row))]
        pairs = [(int(match[1]), _unquoted(match[3]) if is_table else match[3]) for match in matches]
        numbers, names = [number for number, _ in pairs], {name for _, name in pairs}
        if len(matches) == len(rows) > 1 and (rows is lines or _HEADER.fullmatch(lines[0])):
            # In `1 star`, `2 stars` and `5 euro`, the number is part of the name.
            is_spaced, is_varied = not any(match[2].strip() for match in matches), len(names) > 0.9 * len(rows)
            if not is_spaced or (is_varied and (0 in numbers or numbers == list(range(1, len(rows) + 1)))):
                return _in_index_order(pairs)
    if pairs := _numbered_last(lines, False, is_table) or _numbered_last(lines[1:], True, is_table):
        return _in_index_order(pairs)
    synsets = [match[1] for line in lines if (match := _WITH_SYNSET.fullmatch(line))]
    return synsets if len(synsets) == len(lines) else list(map(_unquoted, lines)) if is_table else lines


def _numbered_last(rows: list[str], has_header: bool, is_table: bool) -> list[tuple[int, str]]:
    """For `cat,2`. In `grade 1` and `Boeing 747`, the number is part of the name."""
    matches = [match for row in rows if (match := _NUMBER_LAST.fullmatch(row))]
    pairs = [(int(match[3]), _unquoted(match[1]) if is_table else match[1]) for match in matches]
    numbers, is_spaced = sorted(number for number, _ in pairs), not all(match[2].strip(" ") for match in matches)
    is_index = numbers == list(range(len(rows))) or not (is_spaced or has_header)
    has_names = len({name for _, name in pairs if not name.isdecimal()}) > 0.9 * len(rows)
    return pairs if len(pairs) == len(rows) > 1 and is_index and has_names and not (has_header and is_spaced) else []


def _unquoted(cell: str) -> str:
    return next(csv.reader([cell]))[0] if cell.startswith('"') else cell


def _in_index_order(pairs: Sequence[tuple[int, Any]]) -> list[Any]:
    by_index = dict(pairs)
    first = int(0 not in by_index)  # Some count from 1.
    if missing := [index for index in range(first, first + len(pairs)) if index not in by_index]:
        raise ValueError(f"its classes are numbered, but none has the number {missing[0]}")
    return [by_index[first + index] for index in range(len(pairs))]
