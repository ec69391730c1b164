"""Inputs for an ONNX file whose user gives none: their shapes, and values that most models accept."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.errors import SettingError
from onnxferry.model.header import TensorSpec

Shapes = Mapping[str, tuple[int, ...]]

MAX_VALUES = 2**28
INTEGER_BOUNDS = (1000, 100, 10, 2, 1)
"""To try in turn, since a file does not say how many token ids it knows."""

_BATCH = re.compile(r".*batch.*|[nb]|bs", re.I)
_ONLY_NUMBERED = re.compile(r"(?:unk__|s|dim_?)\d+|none|\?|-1|", re.I)


def batched_inputs(specs: Sequence[TensorSpec]) -> list[str]:
    """Those whose first dimension is a free batch: by its name, or by its place if it has no name that tells."""
    firsts = {spec: spec.shape[0] for spec in specs if spec.shape and isinstance(spec.shape[0], str)}
    tables = {spec: first for spec, first in firsts.items() if len(spec.shape or ()) > 1}
    names = {first for spec, first in firsts.items() if _BATCH.fullmatch(first) and (spec in tables or first[1:])}
    names = names or set(filter(_ONLY_NUMBERED.fullmatch, tables.values()))
    return [spec.name for spec, first in firsts.items() if first in names]


def input_shapes(specs: Sequence[TensorSpec], given: Shapes, batch: int | None = None) -> Shapes:
    """Every input's. A named dimension that is given for one input holds for the others too."""
    by_name, batched = {spec.name: spec for spec in specs}, batched_inputs(specs)
    sizes: dict[str, int] = {}
    for name, shape in given.items():
        if name not in by_name:
            raise SettingError(f"The model has no input {name!r}, only {', '.join(by_name)}.")
        require_shape(by_name[name], shape)
        sizes |= {free: size for free, size in zip(by_name[name].shape or (), shape, strict=False) if _is_named(free)}  # type: ignore[misc]
    rows = batch or next((given[name][0] for name in batched if name in given), 1)
    shapes, batch_names = {}, {axes[0] for name in batched if (axes := by_name[name].shape)} - {""}
    for spec in specs:
        if spec.dtype is None:
            raise SettingError(
                f"The input {spec.name!r} is {spec}, so none can be generated: give an example in Python."
            )
        known = list(given.get(spec.name) or [sizes.get(str(each), each) for each in spec.shape or ()])
        known[:1] = [rows] if spec.name in batched else known[:1]
        for axis, free in enumerate(spec.shape or ()):  # A recurrent state has its batch further in.
            known[axis] = rows if free in batch_names else known[axis]
        if any(isinstance(size, str) for size in known) or (spec.shape is None and spec.name not in given):
            example = "x".join(str(size) if isinstance(size, int) else "SIZE" for size in known or [""])
            raise SettingError(
                f"The input {spec.name!r} is {spec}, and only a batch size is assumed: give --shape "
                f"{spec.name}={example} or --inputs, or in Python an example."
            )
        shapes[spec.name] = tuple(map(int, known))
    if (count := sum(map(math.prod, shapes.values()))) > MAX_VALUES:
        raise SettingError(f"Those inputs would hold {count:,} values, and the limit is {MAX_VALUES:,}.")
    return shapes


def require_shape(spec: TensorSpec, shape: tuple[int, ...]) -> None:
    wanted = shape if spec.shape is None else spec.shape
    fits = len(shape) == len(wanted) and all(isinstance(a, str) or a == b for a, b in zip(wanted, shape, strict=True))
    if not fits:
        raise SettingError(f"The input {spec.name!r} is {spec}, so it cannot have the shape {list(shape)}.")


def generated_inputs(specs: Sequence[TensorSpec], shapes: Shapes, bound: int) -> dict[str, NDArray[Any]]:
    """Always the same ones. Integers that may be token ids stay below `bound`."""
    random = np.random.default_rng(0)
    length = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
    return {spec.name: _values(spec, shapes[spec.name], bound, length, random) for spec in specs}


def _values(
    spec: TensorSpec, shape: tuple[int, ...], bound: int, length: int, random: np.random.Generator
) -> NDArray[Any]:
    name, dtype = spec.name.lower(), str(spec.dtype)
    if dtype == "str":
        return np.full(shape, "a short text", object)
    values: Any
    if "mask" in name:
        values = 1
    elif dtype.startswith("float"):
        values = random.random(shape, np.float32)
    elif dtype == "bool" or re.search("type|segment", name):
        values = 0
    elif "position" in name and shape:
        values = np.arange(shape[-1])
    elif re.search(r"len(gth)?s?(_|$)", name):
        values = length
    elif dtype in ("uint8", "int8") and len(shape) > 2:
        values = random.integers(0, 256, shape)
    else:
        values = random.integers(bound // 2, bound, shape)
    return np.broadcast_to(values, shape).astype(dtype, order="C")


def _is_named(dimension: int | str) -> bool:
    return isinstance(dimension, str) and bool(dimension)
