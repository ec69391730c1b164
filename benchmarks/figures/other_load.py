"""Notice other work on the machine, for the timings that span several processes."""

import os
import time
from pathlib import Path

_MOST_CPUS = 0.25


class OtherLoad:
    """Watches from when it is made. A child process counts as ours once it has been waited for."""

    def __init__(self) -> None:
        self._start, self._used = time.monotonic(), _others_seconds()

    def failure(self) -> str | None:
        cpus = (_others_seconds() - self._used) / (time.monotonic() - self._start)
        return f"Timing failed: other work took {cpus:.1f} CPUs." if cpus > _MOST_CPUS else None


def failure_now() -> str | None:
    """For a timing whose processes are not all waited for: look for a second while none of them runs."""
    load = OtherLoad()
    time.sleep(1)
    return load.failure()


def _others_seconds() -> float:
    allowed, ticks = {f"cpu{index}" for index in os.sched_getaffinity(0)}, 0
    for name, *counts in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name in allowed:
            user, nice, system, *_, steal = map(int, counts[:8])
            ticks += user + nice + system + steal
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
