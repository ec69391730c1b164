"""The CPU's path for a single image, where every microsecond of overhead shows."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxferry.arrays import Floats, Pixels
from onnxferry.ort import onnxruntime

_FIRST_CONTEST = 200
_CALLS_BETWEEN_CONTESTS = 5000
_TIMED_CALLS = 31
_SETTLING_CALLS = 150  # A core that has slept takes this long to be at its best.
_SMALL_MODEL_SECONDS = 0.001


def bind(session: Any, shape: tuple[int, ...]) -> Callable[[Pixels], Floats]:
    """Tie a session to one input and one output buffer, for one thread at a time."""
    image = np.zeros((1, *shape), np.uint8)
    logits = np.zeros((1, session.get_outputs()[0].shape[1]), np.float32)
    binding, from_numpy = session.io_binding(), onnxruntime().OrtValue.ortvalue_from_numpy
    binding.bind_ortvalue_input("image", from_numpy(image))
    binding.bind_ortvalue_output("logits", from_numpy(logits))
    run_bound, copy_out = session.run_with_iobinding, logits.copy
    options = onnxruntime().RunOptions()  # Without any, each call makes its own.
    options.add_run_config_entry("gpu_graph_id", "-1")  # The wrapper looks this up, and a miss costs 45 µs.

    def run(batch: Pixels) -> Floats:
        image[...] = batch
        run_bound(binding, options)
        return copy_out()

    return run


class Contest:
    """Finds out whether a thread pool or a lone thread is faster at the moment.

    For a small model, a second thread helps only while its core is near, idle and awake, and that
    changes as the app runs. So now and then, some real calls are timed on each. The caller runs `leader`
    and counts `calls_left` down; at zero it calls `timed` instead.
    """

    def __init__(
        self, leader: Callable[[Pixels], Floats], open_rival: Callable[[], Callable[[Pixels], Floats]] | None
    ) -> None:
        self.leader = leader
        self.calls_left = _FIRST_CONTEST if open_rival else math.inf
        self._open_rival = open_rival
        self._rival: Callable[[Pixels], Floats] | None = None
        self._times: list[float] = []

    def timed(self, batch: Pixels) -> Floats:
        run = self._rival if self._rival and len(self._times) >= _TIMED_CALLS else self.leader
        start = time.perf_counter()
        logits = run(batch)
        self._times.append(time.perf_counter() - start)
        if self._rival is None and len(self._times) == _TIMED_CALLS:
            if self._open_rival and min(self._times) < _SMALL_MODEL_SECONDS:
                self._rival = self._open_rival()
            else:  # The pool wins, and a second session would only cost memory.
                self.calls_left = math.inf
        elif self._rival and len(self._times) == 2 * _TIMED_CALLS + _SETTLING_CALLS:
            if np.median(self._times[-_TIMED_CALLS:]) < np.median(self._times[:_TIMED_CALLS]):
                self.leader, self._rival = self._rival, self.leader
            self.calls_left, self._times = _CALLS_BETWEEN_CONTESTS, []
        return logits
