"""From what a user says of an ONNX file's inputs to examples, one for each batch size, with the CPU's answers."""

import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.errors import SettingError, first_line
from onnxferry.model.example_inputs import MAX_VALUES, Shapes, batched_inputs, input_shapes
from onnxferry.model.external_file import CpuReference, ExternalFile, Feeds, VettedOnnx


@dataclass(frozen=True)
class GivenInputs:
    shapes: Shapes = field(default_factory=dict)
    file: Path | None = None
    """An `.npz` of arrays by input name."""

    def __bool__(self) -> bool:
        return bool(self.shapes or self.file)


def examples(onnx: VettedOnnx, given: GivenInputs, batch_sizes: Sequence[int], threads: int) -> dict[int, ExternalFile]:
    """By batch size. With no `batch_sizes`, there is one example, as given."""
    specs, batched = onnx.header.inputs, batched_inputs(onnx.header.inputs)
    if given.file and given.shapes:
        raise SettingError("--inputs has its own shapes, so give it or --shape, not both.")
    feeds = _read_inputs(given.file) if given.file else None
    if feeds is not None:
        onnx.require_inputs(feeds)
    known = given.shapes if feeds is None else {name: tensor.shape for name, tensor in feeds.items()}
    as_given = input_shapes(specs, known)
    first = as_given[(batched or [*as_given])[0]] if as_given else ()
    own_size = first[0] if batched or len(first) == 4 else 1
    if not batched and set(batch_sizes) - {own_size}:
        raise SettingError(f"{onnx.name} has no free batch dimension, so it takes no other --batch than {own_size}.")
    all_shapes = {size: input_shapes(specs, known, size) for size in batch_sizes} or {own_size: as_given}
    reference = CpuReference(onnx, threads)
    if feeds is None:
        return {size: reference.on_generated(shapes) for size, shapes in all_shapes.items()}
    return {
        size: reference.on_example({name: _repeated_to(shapes[name], each) for name, each in feeds.items()})
        for size, shapes in all_shapes.items()
    }


def _repeated_to(shape: tuple[int, ...], tensor: NDArray[Any]) -> NDArray[Any]:
    for axis, size in enumerate(shape):
        tensor = tensor if tensor.shape[axis] == size else tensor.take(range(size), axis, mode="wrap")
    return tensor


def _read_inputs(path: Path) -> Feeds:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 8 * MAX_VALUES:
                raise ValueError(f"it unpacks to more than {math.floor(8 * MAX_VALUES / 2**30)} GB")
        with np.load(path) as arrays:
            return {name: np.asarray(arrays[name]) for name in arrays}
    except (OSError, EOFError, MemoryError, ValueError, zipfile.BadZipFile) as error:
        raise SettingError(
            f"Cannot read inputs from {path} ({first_line(error)}): save them with `numpy.savez(path, NAME=array)`."
        ) from error
