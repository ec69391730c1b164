"""Class names: what makes a valid list, and how to read one from a file or the command line."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from onnxferry.errors import SettingError, first_line

MAX_CLASSES = 100_000
MAX_LABELS_BYTES = 16 * 2**20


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
    """Read one name a line, or a JSON list."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_LABELS_BYTES + 1)
        if len(text) > MAX_LABELS_BYTES:
            raise ValueError(f"it is over the limit of {MAX_LABELS_BYTES // 2**20} MB")
        names = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
    except (OSError, ValueError, RecursionError) as error:
        wanted = "a JSON list" if isinstance(error, json.JSONDecodeError) else "UTF-8 labels"
        raise SettingError(f"Cannot read {path} as {wanted}: {first_line(error)}.") from error
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        names = [name.strip() for name in names if name.strip()]
    try:
        return checked_labels(names)
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None
