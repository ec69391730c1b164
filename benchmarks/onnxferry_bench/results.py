"""What a benchmark found, as data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

MOST_POINTS_LOST = 0.5


@dataclass(frozen=True)
class Timing:
    batch: int
    p50: float
    p90: float
    p99: float
    """Seconds a call."""
    images_per_second: float
    calls: int
    round_medians: list[float]

    @classmethod
    def of(cls, batch: int, rounds: list[list[float]]) -> "Timing":
        durations = np.concatenate(rounds)
        p50, p90, p99 = np.percentile(durations, [50, 90, 99]).tolist()
        return cls(batch, p50, p90, p99, batch / p50, len(durations), [float(np.median(each)) for each in rounds])


@dataclass(frozen=True)
class Result:
    name: str
    device: str
    precision: str
    ours: bool
    file_bytes: int | None
    load_seconds: float
    first_call_seconds: float
    timings: list[Timing]
    accuracy: float | None
    agreement: float | None
    """The share of images on which it gives the first result's label."""
    default: bool = False
    """Whether it is what a `Classifier` with default settings runs."""
    less_accurate: bool = False
    """Whether it is more than `MOST_POINTS_LOST` below the first result."""

    def speed_over(self, other: "Result", batch: int) -> tuple[float, float, float]:
        """How many times as fast as `other` this is: the median round, the worst and the best."""
        mine, theirs = (next(t for t in result.timings if t.batch == batch) for result in (self, other))
        ratios = np.divide(theirs.round_medians, mine.round_medians)
        return float(np.median(ratios)), float(ratios.min()), float(ratios.max())


@dataclass(frozen=True)
class Comparison:
    results: list[Result]
    """The first is the reference: PyTorch on the CPU, if it is there."""
    batch_sizes: tuple[int, ...]
    count: int
    """How many images the accuracy was measured on."""
    left_out: list[str]
    machine: dict[str, Any]

    def fastest_peer(self, batch: int, also_less_accurate: bool = False) -> Result | None:
        """The fastest result that is not ours."""
        peers = [each for each in self.results if not each.ours and (also_less_accurate or not each.less_accurate)]
        return min(peers, key=lambda peer: peer.timings[self.batch_sizes.index(batch)].p50, default=None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
