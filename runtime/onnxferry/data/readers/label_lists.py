"""Labels that are lists, such as `daisy;roses`: split them into tags, or refuse them."""

import re
from collections import Counter
from collections.abc import Sequence

from onnxferry.data.dataset import loose_name
from onnxferry.errors import DataError

JOINER = "\n"
"""Between the cells of one image that come from several rows or columns. No label can hold it."""
MULTI_LABEL_ADVICE = "For several labels to an image, give --multi-label."

_LIST_SEPARATORS = r"[;|]|(?<=['\"]),|(?<=['\"]) (?=['\"])"
_LOOSE_SEPARATORS = (",", " & ", " and ", "/", r"\+", " ")
_TUPLE_OR_SET = re.compile(r"(?:set)?[({](|'.*|\".*|[^(){}]*)[)}]")
_VECTOR = re.compile(r"\[[01](?:\.0?)?(?:,? *[01](?:\.0?)?){2,}]")
_NO_TAG = {"nan", "n/a", "#n/a", "null", "none"}


def require_single_labels(name: str, labels: Sequence[str], loose_separators: str) -> None:
    """`loose_separators` are also ordinary inside one name, so they count only between the names of other classes."""
    whole = {loose_name(label): label for label in set(labels)}
    split = {label: _parts(label, _LIST_SEPARATORS) for label in sorted(whole.values())}
    uses = Counter(part for parts in split.values() for part in set(parts))
    # In `flower|daisy` and `flower|rose`, the last part alone names the class.
    is_hierarchy = all(len(parts) > 1 and uses[parts[-1]] == 1 for parts in split.values())
    alone = {parts[0] for parts in split.values() if len(parts) == 1}
    for label, parts in split.items():
        loosely = (set(_parts(label, separator)) for separator in loose_separators)
        joins_classes = any(len(each) > 1 and each <= alone for each in loosely)
        if joins_classes or (len(set(parts)) > 1 and not is_hierarchy and any(uses[part] > 1 for part in parts)):
            raise DataError(
                f"The label {label!r} in {name} is a list of classes. {MULTI_LABEL_ADVICE} "
                "If it is a class of its own, join the words with _ or +."
            )


def split_tags(name: str, labels: Sequence[str]) -> list[list[str]]:
    """Each image's tags. A comma or a space may be part of a name, so such marks separate only on evidence."""
    if all(map(_VECTOR.fullmatch, labels)):
        raise DataError(f"{name} has labels such as {labels[0]}, which name no tag: give each tag a column.")
    tags = {
        label: [tag for tag in _pieces(label, f"{JOINER}|{_LIST_SEPARATORS}") if tag.lower() not in _NO_TAG]
        for label in set(labels)
    }
    for separator in _LOOSE_SEPARATORS:
        known = {tag for each in tags.values() for tag in each}
        parts = {tag: _pieces(tag, separator) for tag in known}
        uses = Counter(part for each in parts.values() for part in set(each))
        is_only_way = all(JOINER not in label and len(each) < 2 for label, each in tags.items())
        # Tags combine, so they make more lists than there are tags. The words of names do not.
        is_evident = max(uses.values(), default=0) > 1 if separator == "," else len(uses) < len(known)
        if not (is_only_way and is_evident):
            parts = {tag: each if separator == "," and known >= set(each) else [tag] for tag, each in parts.items()}
        tags = {label: [part for tag in each for part in parts[tag]] for label, each in tags.items()}
    spellings: dict[str, str] = {}
    for tag in sorted({tag for each in tags.values() for tag in each}):
        if (other := spellings.setdefault(loose_name(tag), tag)) != tag:
            raise DataError(f"{name} has both the tags {other!r} and {tag!r}: spell it one way.")
    return [tags[label] for label in labels]


def _pieces(label: str, separators: str) -> list[str]:
    inside = found[1] if (found := _TUPLE_OR_SET.fullmatch(label)) else label
    return [piece for part in re.split(separators, inside) if (piece := part.strip(" []'\""))]


def _parts(label: str, separators: str) -> list[str]:
    return list(map(loose_name, _pieces(label, separators)))
