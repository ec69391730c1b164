"""Names for the arrays that pass between modules, and the padding of a batch."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""One image as [H, W, C], or a batch as [N, H, W, C]."""

Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]
Tensors: TypeAlias = Sequence[NDArray[Any]]
"""A file's inputs or outputs, in the order of its signature."""

UINT8 = np.dtype(np.uint8)
"""Quicker to compare with than `np.uint8`."""


def with_rows(batch: NDArray[Any], count: int) -> NDArray[Any]:
    """`batch` at another length. Its rows repeat, since a model may give NaN for a row of zeros."""
    return batch if len(batch) == count else np.resize(batch, (count, *batch.shape[1:]))


def in_batches_of(size: int, batch: NDArray[Any]) -> list[NDArray[Any]]:
    """The last is padded to that size."""
    return [with_rows(batch[start : start + size], size) for start in range(0, len(batch), size)]
