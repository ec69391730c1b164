"""What a benchmark found, as data."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from onnxferry.system.html_table import html_table
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench.disturbance import Round, failure, sound_rounds
from onnxferry_bench.predictions import Predictions
from onnxferry_bench.profile import OperatorTime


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
    peak_memory_bytes: int | None = None
    """Of its whole process, once it has run a batch of this size."""
    rounds: list[list[float]] = field(default_factory=list, repr=False)
    """Every call's seconds. JSON leaves them out."""

    @classmethod
    def of(cls, batch: int, rounds: Sequence[Round], peak_memory_bytes: int | None = None) -> "Timing":
        failed = failure(rounds)
        kept = [each.durations for each in (rounds if failed else sound_rounds(rounds))]
        durations = np.concatenate(kept)
        p50, p90, p99 = np.percentile(durations, [50, 90, 99]).tolist()
        medians = [float(np.median(each)) for each in kept]
        return cls(batch, p50, p90, p99, batch / p50, len(durations), medians, failed, peak_memory_bytes, kept)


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
    threads: int = 1
    device_description: str | None = None
    node_share: float | None = None
    error_against_cpu: float | None = None
    """These three are from the runtime's check, so other tools' rows have none."""
    profile: list[OperatorTime] | None = None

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
class Workload:
    """What was run. Two timings are of the same work only if all of this is the same."""

    model: str
    sha256: str
    shapes: dict[int, dict[str, list[int]]]
    """Each input's, for each batch size."""
    inputs: str
    """`images`, `generated`, or the hash of the given ones."""


@dataclass(frozen=True)
class Comparison:
    results: list[Result]
    """The first is the reference: PyTorch on the CPU, if it is there."""
    batch_sizes: tuple[int, ...]
    count: int
    """How many images the answers were compared on."""
    left_out: list[str]
    machine: dict[str, Any]
    workload: Workload | None = None

    @property
    def timing_failure(self) -> str | None:
        """Why the times are not results, or None if they are."""
        return timing_failure(self.results)

    @property
    def default(self) -> Result | None:
        """What a `Classifier` with default settings runs."""
        return next((result for result in self.results if result.default), None)

    def at(self, batch: int) -> list[Result]:
        """Those that ran that batch size."""
        return [result for result in self.results if any(timing.batch == batch for timing in result.timings)]

    def reference_for(self, result: Result, batch: int) -> Result:
        """The first that had as many threads or, if no other tool took part, the first that had the most."""
        results = self.at(batch)
        has_others = any(each.device_description is None for each in results)
        threads = result.threads if has_others else max(each.threads for each in results)
        return next(each for each in results if each.threads == threads)

    def fastest_peer(self, batch: int, also_less_accurate: bool = False) -> Result | None:
        """The fastest result that is not ours."""
        peers = [each for each in self.results if not each.ours and (also_less_accurate or not each.less_accurate)]
        peers = [each for each in peers if each.threads == (self.default or each).threads]
        return min(peers, key=lambda peer: peer.timing(batch).p50, default=None)

    def _repr_html_(self) -> str:
        def speed(result: Result, batch: int) -> str:
            if self.timing_failure or result not in self.at(batch):
                return "-"
            ratio = result.speed_over(self.reference_for(result, batch), batch).ratio
            return f"{readable(result.timing(batch).p50)} ({format_ratio(ratio)}x)"

        rows = [
            (
                f"{result.name} on {result.device}" + ", the default" * result.default,
                *(speed(result, batch) for batch in self.batch_sizes),
                file_size(result.file_bytes),
                "-" if result.accuracy is None else f"{result.accuracy:.1%}",
            )
            for result in self.results
        ]
        titles = ("", *(f"A batch of {batch:,}" for batch in self.batch_sizes), "Size", "Accuracy")
        return html_table(self.timing_failure or "The median time of a call, with its speed-up.", titles, rows)

    def to_dict(self) -> dict[str, Any]:
        results = [
            replace(result, predictions=None, timings=[replace(timing, rounds=[]) for timing in result.timings])
            for result in self.results
        ]
        fields = asdict(replace(self, results=results))
        for result in fields["results"]:
            del result["predictions"]
            for timing in result["timings"]:
                del timing["rounds"]
        return {"timing_failure": self.timing_failure, **fields}
