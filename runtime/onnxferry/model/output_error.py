"""How far one device's output is from another's, for tensors of any type, whose meaning is not known."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROWS_THAT_MAY_DIFFER = 0.1
_MOST_ROWS, _MOST_COLUMNS = 256, 64


def output_error(found: NDArray[Any], expected: NDArray[Any], is_selection: bool = False) -> float:
    """For floats, the largest difference as a share of their range. For other types, the share that differs.

    Rounding can change the order and the number of the rows in a selection, such as a detector's boxes.
    """
    if found.dtype != expected.dtype or found.ndim != expected.ndim:
        return np.inf
    error = _elementwise(found, expected) if found.shape == expected.shape else np.inf
    if not (is_selection and error and found.size and expected.size):
        return error
    differing = np.flatnonzero(np.not_equal(found.shape, expected.shape)).tolist()
    axes = differing or range(found.ndim)
    return min([error, *(_as_sets(found, expected, axis) for axis in axes)]) if len(differing) < 2 else error


def _elementwise(found: NDArray[Any], expected: NDArray[Any]) -> float:
    if not expected.size:
        return 0.0
    differences = _differences(found, expected, _spread(expected))
    return float(differences.max() if expected.dtype.kind == "f" else differences.mean())


def _as_sets(found: NDArray[Any], expected: NDArray[Any], axis: int) -> float:
    """The distance within which nearly every row, on either side, has its like on the other."""
    counts, spread = (found.shape[axis], expected.shape[axis]), _spread(expected)
    if min(counts) < (1 - _ROWS_THAT_MAY_DIFFER) * max(counts):
        return np.inf
    tables = [np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in (found, expected)]
    one, other = (table[:, :: -(-table.shape[1] // _MOST_COLUMNS)] for table in tables)
    nearest = [
        _differences(row, others, spread).max(axis=1).min()
        for rows, others in ((one, other), (other, one))
        for row in rows[:: -(-len(rows) // _MOST_ROWS)]
    ]
    return float(np.quantile(nearest, 1 - _ROWS_THAT_MAY_DIFFER, method="higher"))


def _differences(found: NDArray[Any], expected: NDArray[Any], spread: float) -> NDArray[Any]:
    if expected.dtype.kind != "f":
        return np.asarray(found != expected, float)
    with np.errstate(invalid="ignore"):
        distances = np.abs(np.subtract(found, expected, dtype=float)) / spread
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(is_same, 0, np.nan_to_num(distances, nan=np.inf, posinf=np.inf))


def _spread(expected: NDArray[Any]) -> float:
    """The range, with zero in it so that a single value has one, and without the huge values that stand for a mask."""
    if expected.dtype.kind != "f":
        return 1.0
    usual = expected[np.abs(expected) < np.finfo(expected.dtype).max / 2]
    return float(usual.max(initial=0)) - float(usual.min(initial=0)) or 1e-3
