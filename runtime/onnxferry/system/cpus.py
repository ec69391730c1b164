"""How many CPUs this process may really use."""

import math
import os
from pathlib import Path


def usable_cpus() -> int:
    """The smaller of the affinity mask and the container's quota, which ONNX Runtime ignores."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min(allowed, cgroup_quota(Path("/")))))


def cgroup_quota(root: Path) -> float:
    """The tightest CPU quota on this process's control group and its ancestors."""
    mount = root / "sys/fs/cgroup"
    quota = math.inf
    for line in _words(root / "proc/self/cgroup"):
        group = Path(line.split(":", 2)[-1].lstrip("/"))
        for level in (group, *group.parents):
            version_1 = mount / "cpu" / level
            limit = _words(mount / level / "cpu.max") or (
                _words(version_1 / "cpu.cfs_quota_us") + _words(version_1 / "cpu.cfs_period_us")
            )
            if len(limit) == 2 and limit[0].isdigit():
                quota = min(quota, int(limit[0]) / int(limit[1]))
    return quota


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
