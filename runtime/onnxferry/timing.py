"""The timer behind provider choice, the exporter's search and the benchmarks."""

import time
from collections.abc import Callable


def time_calls(call: Callable[[], object], seconds: float, at_least: int = 3) -> list[float]:
    """Call repeatedly for about `seconds`, and return how long each call took."""
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(durations) < at_least:
        call()
        durations.append(time.perf_counter() - start)
    return durations


def typical_seconds(call: Callable[[], object], seconds: float) -> float:
    """The lower quartile of `time_calls`, which warm-up and a busy machine move less than the median."""
    durations = sorted(time_calls(call, seconds, at_least=2))
    return durations[len(durations) // 4]


def readable(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
