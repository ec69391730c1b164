"""How well scores put the right cases first."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Flags, Indices


class PrecisionCurve(NamedTuple):
    levels: NDArray[Any]
    """Each distinct score, from the highest down."""
    kept: Indices
    """How many cases reach it."""
    hits: Indices
    """How many of those are right."""

    @classmethod
    def of(cls, scores: NDArray[Any], is_hit: Flags) -> "PrecisionCurve":
        levels, level_of = np.unique(-scores, return_inverse=True)
        kept, hits = (np.bincount(each, minlength=len(levels)).cumsum() for each in (level_of, level_of[is_hit]))
        return cls(-levels, kept, hits)

    @property
    def precision(self) -> NDArray[np.float64]:
        return self.hits / self.kept

    @property
    def average_precision(self) -> float | None:
        return float(np.diff(self.hits, prepend=0) @ self.precision / self.hits[-1]) if self.hits.any() else None

    @property
    def best_f1(self) -> float:
        return float(np.max(2 * self.hits / (self.kept + self.hits[-1])))
