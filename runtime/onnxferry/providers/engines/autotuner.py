"""Choose between a thread pool and a lone thread for single rows, by timing some real calls."""

import math
import time
from collections.abc import Callable

import numpy as np

from onnxferry.arrays import Tensors
from onnxferry.providers.engines.binding import Run

_CALLS_BEFORE_TUNING = 200
_CALLS_BETWEEN_TUNINGS = 5000
_TIMED_CALLS = 31
_SETTLING_CALLS = 150  # A core that has slept takes this long to be at its best.
_SMALL_MODEL_SECONDS = 0.001


class ThreadAutotuner:
    """Finds out whether a thread pool or a lone thread is faster at the moment.

    For a small model, a second thread helps only while its core is near, idle and awake, and that
    changes as the app runs. So now and then, some real calls are timed on each. The caller runs `current`
    and counts `calls_left` down; at zero it calls `timed` instead.
    """

    def __init__(self, current: Run, open_alternative: Callable[[], Run] | None) -> None:
        self.current = current
        self.calls_left = _CALLS_BEFORE_TUNING if open_alternative else math.inf
        self._open_alternative = open_alternative
        self._alternative: Run | None = None
        self._times: list[float] = []

    def timed(self, inputs: Tensors) -> Tensors:
        run = self._alternative if self._alternative and len(self._times) >= _TIMED_CALLS else self.current
        start = time.perf_counter()
        outputs = run(inputs)
        self._times.append(time.perf_counter() - start)
        if self._alternative is None and len(self._times) == _TIMED_CALLS:
            if self._open_alternative and min(self._times) < _SMALL_MODEL_SECONDS:
                self._alternative = self._open_alternative()
            else:  # The pool wins, and a second session would only cost memory.
                self.calls_left = math.inf
        elif self._alternative and len(self._times) == 2 * _TIMED_CALLS + _SETTLING_CALLS:
            if np.median(self._times[-_TIMED_CALLS:]) < np.median(self._times[:_TIMED_CALLS]):
                self.current, self._alternative = self._alternative, self.current
            self.calls_left, self._times = _CALLS_BETWEEN_TUNINGS, []
        return outputs
