"""What an ONNX file from elsewhere says of itself. Options may add to that, and may not contradict it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxferry.data.dataset import listed, loose_name
from onnxferry.errors import SettingError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.labels import made_distinct, names_in_literal
from onnxferry.model.plain_onnx import PlainOnnx

_NAME_KEYS = (
    "names",
    "classnames",
    "classes",
    "classlabels",
    "labels",
    "id2label",
    "categories",
    "idxtoclass",
    "label2id",
    "classtoidx",
)
_ORDER_KEYS = ("imagebitmappixelformat", "channelorder", "colororder", "colorformat", "pixelformat")
_STAND_IN = re.compile(r"(?:label|class)?[_ ]?\d+|n\d{8}", re.I)
# Windows ML's names, and the mean and std that give each range.
_PIXEL_RANGES = {"nominalrange_0_255": (0, 1 / 255), "normalized_0_1": (0, 1), "normalized_1_1": (0.5, 0.5)}
_IMAGENET_MEAN_AS_BGR = (0.406, 0.456, 0.485)


def stated_labels(plain: PlainOnnx) -> tuple[str, ...] | None:
    names = next(filter(None, map(_parse_names, _entries(plain, _NAME_KEYS))), None)
    return names and made_distinct(names)


def stated_framing(plain: PlainOnnx) -> dict[str, Any]:
    """Fields of `Preprocessing`. Ultralytics and Custom Vision crop the middle square."""
    methods = _entries(plain, ["customvisionpreprocesscropmethod"])
    return {"resize": "crop"} if _is_from_ultralytics(plain) or "FullImageShorterSide" in methods else {}


def _is_from_ultralytics(plain: PlainOnnx) -> bool:
    return _entries(plain, ["author", "task"]) == ["Ultralytics", "classify"]


def stated_normalisation(plain: PlainOnnx) -> dict[str, Any]:
    """Fields of `Preprocessing`."""
    if _is_from_ultralytics(plain):
        return {"mean": [0], "std": [1]}
    ranges = (_PIXEL_RANGES.get(text.lower()) for text in _entries(plain, ["imagenominalpixelrange"]))
    return next(({"mean": [mean], "std": [std]} for mean, std in filter(None, ranges)), {})


def channel_order_of(original: object, given: str | None, preprocessing: Preprocessing) -> str:
    marks = _entries(original, _ORDER_KEYS) if isinstance(original, PlainOnnx) else []
    stated = next((mark[:3].lower() for mark in marks if mark[:3].lower() in ("rgb", "bgr")), None)
    if stated and given not in (None, stated):
        raise SettingError(f"The model says that it takes {stated.upper()}, not {given}: leave --channel-order out.")
    order = stated or given or "rgb"
    if preprocessing.channels == 1:
        return "rgb"
    if order == "bgr" and np.allclose(preprocessing.mean, _IMAGENET_MEAN_AS_BGR, atol=0.01):
        raise SettingError("--mean and --std go red, green, blue, also for a BGR model: reverse yours.")
    return order


def require_consistent(plain: PlainOnnx, labels: Sequence[str], preprocessing: Preprocessing) -> None:
    if stated := stated_labels(plain):
        require_same_order(plain.name, stated, labels)
        renamed = [
            (old, new)
            for old, new in zip(stated, labels, strict=False)
            if _bare(old) != _bare(new) and not _STAND_IN.fullmatch(old)
        ]
        if renamed:
            raise SettingError(f"{plain.name} calls {renamed[0][1]!r} {renamed[0][0]!r}: leave --labels out.")
    # Some files say 0 to 255 and also want a mean taken off, so only the scale is held to.
    if (stated_std := stated_normalisation(plain).get("std")) and not 0.1 < max(preprocessing.std) / stated_std[0] < 10:
        raise SettingError(
            f"{plain.name} says that its pixels are scaled by --std {stated_std[0]:.6g}, "
            f"not {max(preprocessing.std):g}: leave --mean and --std out."
        )


def require_same_order(source: str, stated: Sequence[str], given: Sequence[str]) -> None:
    """Refuse `given` if it puts one of the source's own names on another output."""
    known = set(map(loose_name, stated))
    if any(loose_name(old) != loose_name(new) in known for old, new in zip(stated, given, strict=False)):
        raise SettingError(
            f"{source} has its labels in the order {listed(stated)}, not {listed(given)}: leave --labels out."
        )


def _bare(name: str) -> str:
    return loose_name(re.sub(r" \(\d+\)$", "", name))


def _entries(plain: PlainOnnx, keys: Sequence[str]) -> list[str]:
    by_key = {re.sub(r"[\W_]", "", key.lower()): text for key, text in plain.metadata.items()}
    return [by_key[key].strip() for key in keys if key in by_key]


def _parse_names(text: str) -> tuple[str, ...] | None:
    """A Python or JSON list, an object by index or by name, or names with separators between them."""
    separator = next((each for each in "\n;|," if each in text), ",")
    is_literal = text.startswith(("[", "{", "("))
    names = names_in_literal(text) if is_literal else [name.strip() for name in text.split(separator) if name.strip()]
    return tuple(names) if names and len(names) > 1 else None
