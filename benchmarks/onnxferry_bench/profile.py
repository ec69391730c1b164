"""Where a backend's time goes, from ONNX Runtime's profiler."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxferry.system.ort import CPU_PROVIDER, profiling
from onnxferry.system.timing import time_calls

_CALLS, _LONG_ENOUGH = 30, 3.0


@dataclass(frozen=True)
class OperatorTime:
    operator: str
    is_on_cpu: bool
    share: float
    """Of the time in all nodes."""
    nodes: list[str]


def profile(open_call: Callable[[], Callable[[], object]]) -> list[OperatorTime]:
    """The dearest first, of the graph as ONNX Runtime has optimised it. `open_call` opens sessions, to call them."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, profiling(Path(folder)) as sessions:
        call, spent = open_call(), 0.0
        for _ in range(_CALLS):
            if (spent := spent + sum(time_calls(call, 0, at_least=1))) > _LONG_ENOUGH:
                break
        logs = [json.loads(Path(session.end_profiling()).read_bytes()) for session in sessions]
    # The busiest session did the calls. Any other only checked its probes.
    runs: dict[tuple[str, bool, str], list[float]] = {}
    for event in max(logs, key=len, default=[]):
        if event["name"].endswith("_kernel_time"):
            details, node = event["args"], event["name"].removesuffix("_kernel_time")
            runs.setdefault((details["op_name"], details["provider"] == CPU_PROVIDER, node), []).append(event["dur"])
    times, nodes = Counter[tuple[str, bool]](), dict[tuple[str, bool], list[str]]()
    for (operator, is_on_cpu, node), durations in runs.items():
        times[operator, is_on_cpu] += round(np.median(durations) * len(durations))
        nodes.setdefault((operator, is_on_cpu), []).append(node)
    return [OperatorTime(*key, time / max(1, times.total()), nodes[key]) for key, time in times.most_common()]
