"""What a benchmark found, as data."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onnxferry_bench.disturbance import Round, failure, sound_rounds
from onnxferry_bench.predictions import Predictions


class SpeedUp(NamedTuple):
    ratio: float
    """Of the two p50s, so that it agrees with any table that shows them."""
    lowest: float
    highest: float
    """One side's slowest round against the other's fastest, and the reverse."""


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
    failure: str | None = None
    """Why these figures are not a result. They then come from all rounds, and otherwise from the sound ones."""

    @classmethod
    def of(cls, batch: int, rounds: Sequence[Round]) -> "Timing":
        failed = failure(rounds)
        kept = [each.durations for each in (rounds if failed else sound_rounds(rounds))]
        durations = np.concatenate(kept)
        p50, p90, p99 = np.percentile(durations, [50, 90, 99]).tolist()
        return cls(batch, p50, p90, p99, batch / p50, len(durations), [float(np.median(each)) for each in kept], failed)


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
    """Whether it is more than `MAX_DROP` below the first result."""
    predictions: Predictions | None = field(default=None, repr=False, compare=False)
    """For each image that the answers were compared on. JSON leaves them out."""

    def timing(self, batch: int) -> Timing:
        return next(timing for timing in self.timings if timing.batch == batch)

    def speed_over(self, other: "Result", batch: int) -> SpeedUp:
        """How many times as fast as `other` this is. Check `timing_failure` first: a failed timing has no ratio."""
        mine, theirs = self.timing(batch), other.timing(batch)
        if failed := mine.failure or theirs.failure:
            raise ValueError(f"A failed timing has no speed-up: {failed}.")
        ratios = np.divide.outer(theirs.round_medians, mine.round_medians)
        return SpeedUp(theirs.p50 / mine.p50, float(ratios.min()), float(ratios.max()))


def timing_failure(results: Iterable[Result]) -> str | None:
    """Why no time among `results` may be shown. One failure is enough, since they all shared the machine."""
    failures = (
        f"Timing failed: the machine seems busy, or short of CPU time. For {result.name} on {result.device} "
        f"at batch size {timing.batch:,}, {timing.failure}."
        for result in results
        for timing in result.timings
        if timing.failure
    )
    return next(failures, None)


def format_ratio(ratio: float) -> str:
    """Three digits and no exponent, so that the terminal and the report round alike."""
    return f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"


@dataclass(frozen=True)
class Comparison:
    results: list[Result]
    """The first is the reference: PyTorch on the CPU, if it is there."""
    batch_sizes: tuple[int, ...]
    count: int
    """How many images the answers were compared on."""
    left_out: list[str]
    machine: dict[str, Any]

    @property
    def timing_failure(self) -> str | None:
        """Why the times are not results, or None if they are."""
        return timing_failure(self.results)

    @property
    def default(self) -> Result | None:
        """What a `Classifier` with default settings runs."""
        return next((result for result in self.results if result.default), None)

    def fastest_peer(self, batch: int, also_less_accurate: bool = False) -> Result | None:
        """The fastest result that is not ours."""
        peers = [each for each in self.results if not each.ours and (also_less_accurate or not each.less_accurate)]
        return min(peers, key=lambda peer: peer.timing(batch).p50, default=None)

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(replace(self, results=[replace(result, predictions=None) for result in self.results]))
        for result in fields["results"]:
            del result["predictions"]
        return {"timing_failure": self.timing_failure, **fields}
