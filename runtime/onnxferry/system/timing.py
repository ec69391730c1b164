"""The timer behind provider choice and the benchmarks."""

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


def best_seconds(call: Callable[[], object], seconds: float) -> float:
    """The shortest of `time_calls`. Warm-up and other work only ever add time, so they move this least."""
    return min(time_calls(call, seconds))


def readable(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
