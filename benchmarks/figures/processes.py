"""The time and peak memory of a whole process."""

import subprocess
import sys
from pathlib import Path

ONNXFERRY = Path(sys.executable).with_name("onnxferry")

# A child's peak starts at its parent's, so a small process stands in between.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def measure(*command: object) -> tuple[float, float]:
    """Seconds and megabytes."""
    result = subprocess.run([sys.executable, "-c", _TIMER, *map(str, command)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    seconds, megabytes = map(float, result.stdout.split())
    return seconds, megabytes


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
