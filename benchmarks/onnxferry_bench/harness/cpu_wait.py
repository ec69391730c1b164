"""How long this process waited for a CPU, by the operating system's counters.

This evidence owes nothing to the calls' own durations, which contention can slow a hundredfold in every round alike.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from onnxferry.system.cpus import usable_cpus

T = TypeVar("T")

_WAKE_UP_SECONDS = 50e-6  # Waking an idle core counts as waiting, too.
_THREADS_SHARING = 2  # One CPU too few makes two threads share one, and each waits half of the time.


@dataclass(frozen=True)
class Counters:
    """Running totals, in seconds. What a system does not count stays empty."""

    wall: float
    cpu: float
    waits: dict[str, float]
    """Time ready to run but not running: of each thread on Linux, and elsewhere an estimate for the worst."""
    stolen: float = 0.0
    """What the hypervisor withheld from the average CPU."""


def with_wait_share(work: Callable[[], T]) -> tuple[T, float]:
    """The result of `work`, and the share of its time that was spent waiting for a CPU."""
    before = read_counters()
    result = work()
    return result, wait_share(before, read_counters(), usable_cpus())


def wait_share(before: Counters, after: Counters, cpus: int) -> float:
    wall = after.wall - before.wall
    # Threads meet at barriers, so the one that waited longest held up the rest.
    longest = max((total - before.waits.get(name, 0) for name, total in after.waits.items()), default=0)
    # Threads that fill every CPU between them waited only for each other.
    unused = cpus * wall - (after.cpu - before.cpu)
    return min(1, (max(0, min(longest, unused)) + after.stolen - before.stolen) / wall) if wall > 0 else 0


def read_counters() -> Counters:
    wall, cpu = time.perf_counter(), time.process_time()
    if sys.platform == "win32":
        return Counters(wall, cpu, _windows_waits(cpu))
    elif sys.platform == "darwin":  # noqa: RET505 (mypy skips other platforms' code only in branches)
        return Counters(wall, cpu, _macos_waits(cpu))
    else:
        return Counters(wall, cpu, linux_waits(Path("/proc")), linux_stolen(Path("/proc")))


def linux_waits(proc: Path) -> dict[str, float]:
    """Run-queue delay, which includes being throttled by a quota."""
    waits = {}
    for path in proc.glob("self/task/*/schedstat"):
        with suppress(OSError, ValueError):  # The thread may have ended.
            _, nanoseconds, slices = map(int, path.read_text().split())
            waits[path.parent.name] = nanoseconds / 1e9 - slices * _WAKE_UP_SECONDS
    return waits


def linux_stolen(proc: Path) -> float:
    try:
        total, *each = (line.split() for line in (proc / "stat").read_text().splitlines() if line.startswith("cpu"))
        return int(total[8]) / 100 / max(1, len(each))
    except (OSError, ValueError, IndexError):
        return 0


if sys.platform == "win32":

    def _windows_waits(cpu: float) -> dict[str, float]:
        """Windows counts no waits, so estimate them: what other processes used, less what was idle."""
        import ctypes

        times = [ctypes.c_uint64() for _ in range(3)]
        if not ctypes.windll.kernel32.GetSystemTimes(*map(ctypes.byref, times)):
            return {}
        idle, kernel, user = (each.value / 1e7 for each in times)
        others = kernel - idle + user - cpu  # Kernel time includes idle time.
        return {"process": (others - idle) / _THREADS_SHARING}


def _macos_waits(cpu: float) -> dict[str, float]:
    import ctypes

    usage = (ctypes.c_uint64 * 37)()  # struct rusage_info_v4
    if ctypes.CDLL(None).proc_pid_rusage(os.getpid(), 4, usage):
        return {}
    # Runnable time includes running. The unit differs between Intel and Arm, so scale by the known CPU time.
    running, runnable = usage[2] + usage[3], usage[36]
    return {"process": cpu * (runnable / running - 1) / _THREADS_SHARING} if running and runnable else {}
