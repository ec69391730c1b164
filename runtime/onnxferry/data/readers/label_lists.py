"""Refuse labels that are lists of classes, such as `daisy;roses`."""

import re
from collections import Counter
from collections.abc import Sequence

from onnxferry.data.dataset import loose_name
from onnxferry.errors import DataError

_LIST_SEPARATORS = r"[;|]|(?<=['\"]),"


def require_single_labels(name: str, labels: Sequence[str], loose_separators: str) -> None:
    """`loose_separators` are also ordinary inside one name, so they count only between the names of other classes."""
    whole = {loose_name(label): label for label in set(labels)}
    split = {label: _parts(label, _LIST_SEPARATORS) for label in sorted(whole.values())}
    uses = Counter(part for parts in split.values() for part in set(parts))
    # In `flower|daisy` and `flower|rose`, the last part alone names the class.
    is_hierarchy = all(len(parts) > 1 and uses[parts[-1]] == 1 for parts in split.values())
    for label, parts in split.items():
        loosely = (set(_parts(label, separator)) for separator in loose_separators)
        joins_classes = any(len(each) > 1 and each <= whole.keys() for each in loosely)
        if joins_classes or (len(set(parts)) > 1 and not is_hierarchy and any(uses[part] > 1 for part in parts)):
            raise DataError(
                f"The label {label!r} in {name} is a list of classes, and a classifier learns one to an image. "
                "Keep one of them or, if it is a class of its own, join the words with _ or +."
            )


def _parts(label: str, separators: str) -> list[str]:
    return [loose_name(part.strip(" []'\"")) for part in re.split(separators, label) if part.strip()]
