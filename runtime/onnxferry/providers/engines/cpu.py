"""The CPU engine: ONNX Runtime's own pool for a few rows, one thread a chunk for many."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np

from onnxferry.arrays import Tensors
from onnxferry.model.onnx_file import Signature
from onnxferry.providers.engines.autotuner import ThreadAutotuner
from onnxferry.providers.engines.binding import bind
from onnxferry.system.ort import open_session, session_options

# Thirty-two 28x28 images: enough to hide a call's cost, few enough that the activations stay in cache.
_SIZE_OF_A_CHUNK = 32 * 28 * 28
_CALLS_AFTER_CROWDING = 8  # These stay off the pool too.


def chunk_size(row_size: int) -> int:
    return min(64, max(1, _SIZE_OF_A_CHUNK // row_size))


class CpuEngine:
    def __init__(self, source: bytes | str, signature: Signature, threads: int, pool_size: int) -> None:
        self._signature = signature
        self._has_rows = signature.batch_axis is not None
        self._threads = threads
        self._pool_size = pool_size
        self._chunk = chunk_size(signature.row_size)
        self._pooled = pooled = open_session(source, session_options(pool_size))
        self._serial = cache(lambda: pooled if pool_size == 1 else open_session(source, session_options(1)))
        self._largest_pooled_batch = max(1, self._chunk // 2) * pool_size - 1
        self._autotuner: ThreadAutotuner | None = None
        self._one_row_lock = threading.Lock()
        self._per_thread = threading.local()
        self._crowded_calls = 0
        self.sessions = [self._pooled]
        self.batch_sizes: tuple[int, ...] = (1, 2 * self._chunk * threads) if self._has_rows else (1,)

    def run(self, inputs: Tensors) -> Tensors:
        rows = len(inputs[0]) if self._has_rows else 0
        if rows == 1:
            if not self._one_row_lock.acquire(False):  # Other threads are calling, so cores are not spare.
                self._crowded_calls = _CALLS_AFTER_CROWDING
                return self._on_own_binding(inputs)
            try:
                if self._crowded_calls > 0:
                    self._crowded_calls -= 1
                    return self._on_own_binding(inputs)
                autotuner = self._autotuner or self._new_autotuner(inputs)
                autotuner.calls_left -= 1
                return autotuner.current(inputs) if autotuner.calls_left > 0 else autotuner.timed(inputs)
            finally:
                self._one_row_lock.release()
        if rows > self._largest_pooled_batch:
            return self._spread(inputs, self._threads)
        return self._whole(self._pooled, inputs)

    def run_alone(self, inputs: Tensors) -> Tensors:
        return self._spread(inputs, 1) if self._has_rows else self._whole(self._serial(), inputs)

    def _whole(self, session: Any, inputs: Tensors) -> Tensors:
        outputs: Tensors = session.run(self._signature.outputs, self._signature.feeds(inputs))
        return outputs

    def _on_own_binding(self, inputs: Tensors) -> Tensors:
        if not hasattr(self._per_thread, "run"):
            self._per_thread.run = bind(self._serial(), self._signature, inputs)
        outputs: Tensors = self._per_thread.run(inputs)
        return outputs

    def _new_autotuner(self, inputs: Tensors) -> ThreadAutotuner:
        serial, signature, example = self._serial, self._signature, [tensor.copy() for tensor in inputs]
        open_serial = (lambda: bind(serial(), signature, example)) if self._pool_size > 1 else None
        self._autotuner = ThreadAutotuner(bind(self._pooled, signature, example), open_serial)
        return self._autotuner

    def _spread(self, inputs: Tensors, threads: int) -> Tensors:
        rows = len(inputs[0])
        rounds = math.ceil(rows / (threads * self._chunk))
        session, size = self._serial(), math.ceil(rows / (threads * rounds))
        starts = range(0, rows, size)
        unclaimed = iter(starts)
        parts: dict[int, Tensors] = {}

        def work() -> None:
            for start in unclaimed:
                parts[start] = self._whole(session, [tensor[start : start + size] for tensor in inputs])

        helpers = [self._helpers.submit(work) for _ in range(min(threads, len(starts)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():  # One that is still queued, behind another caller's, has nothing left.
                helper.result()
        return [np.concatenate(pieces) for pieces in zip(*map(parts.get, starts), strict=True)]

    @cached_property
    def _helpers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._threads - 1, "onnxferry")
