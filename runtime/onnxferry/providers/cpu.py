"""The CPU engine: ONNX Runtime's own pool for a few images, one thread a chunk for many."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property

import numpy as np

from onnxferry.arrays import Floats, Pixels
from onnxferry.ort import open_session, session_options
from onnxferry.providers.base import Candidate, Engine
from onnxferry.providers.fixed_batch import FixedBatchEngine, plain_providers
from onnxferry.providers.one_image import Contest, bind

# Thirty-two 28x28 images: enough to hide a call's cost, few enough that the activations stay in cache.
_PIXELS_PER_CHUNK = 32 * 28 * 28
_OUTPUTS = ["logits"]
_CALLS_AFTER_CROWDING = 8  # These stay off the pool too.


def modes(threads: int) -> tuple[str, ...]:
    """Pool sizes to try for a few images. A small model cannot use many cores."""
    counts = sorted({threads, min(threads, 4)}, reverse=True)
    return tuple(f"{count} thread{'s' * (count > 1)}" for count in counts)


def open_engine(candidate: Candidate, record_placement: bool) -> Engine:
    info = candidate.file.info
    if info.kind == "npu":
        return FixedBatchEngine(candidate, plain_providers(candidate), (1,), record_placement=False)
    pool_size = int(candidate.mode.split()[0])
    return CpuEngine(candidate.file.content, info.preprocessing.size, candidate.threads, pool_size)


def chunk_size(image_size: tuple[int, int]) -> int:
    return min(64, max(1, _PIXELS_PER_CHUNK // math.prod(image_size)))


class CpuEngine:
    def __init__(self, content: bytes, image_size: tuple[int, int], threads: int, pool_size: int) -> None:
        self._threads = threads
        self._pool_size = pool_size
        self._chunk = chunk_size(image_size)
        self._pooled = pooled = open_session(content, session_options(pool_size))
        self._serial = cache(lambda: pooled if pool_size == 1 else open_session(content, session_options(1)))
        self._largest_pooled_batch = max(1, self._chunk // 2) * pool_size - 1
        self._contest: Contest | None = None
        self._one_image_lock = threading.Lock()
        self._per_thread = threading.local()
        self._crowded_calls = 0
        self.sessions = [self._pooled]
        self.batch_sizes: tuple[int, ...] = (1, 2 * self._chunk * threads)

    def run(self, batch: Pixels) -> Floats:
        if len(batch) == 1:
            if not self._one_image_lock.acquire(False):  # Other threads are calling, so cores are not spare.
                self._crowded_calls = _CALLS_AFTER_CROWDING
                return self._on_own_binding(batch)
            try:
                if self._crowded_calls > 0:
                    self._crowded_calls -= 1
                    return self._on_own_binding(batch)
                contest = self._contest or self._new_contest(batch.shape[1:])
                contest.calls_left -= 1
                return contest.leader(batch) if contest.calls_left > 0 else contest.timed(batch)
            finally:
                self._one_image_lock.release()
        if len(batch) > self._largest_pooled_batch:
            return self._spread(batch, self._threads)
        logits: Floats = self._pooled.run(_OUTPUTS, {"image": batch})[0]
        return logits

    def run_alone(self, batch: Pixels) -> Floats:
        return self._spread(batch, 1)

    def _on_own_binding(self, batch: Pixels) -> Floats:
        if not hasattr(self._per_thread, "run"):
            self._per_thread.run = bind(self._serial(), batch.shape[1:])
        logits: Floats = self._per_thread.run(batch)
        return logits

    def _new_contest(self, shape: tuple[int, ...]) -> Contest:
        serial = self._serial
        self._contest = Contest(
            bind(self._pooled, shape), (lambda: bind(serial(), shape)) if self._pool_size > 1 else None
        )
        return self._contest

    def _spread(self, batch: Pixels, threads: int) -> Floats:
        rounds = math.ceil(len(batch) / (threads * self._chunk))
        session, size = self._serial(), math.ceil(len(batch) / (threads * rounds))
        starts = range(0, len(batch), size)
        unclaimed = iter(starts)
        parts: dict[int, Floats] = {}

        def work() -> None:
            for start in unclaimed:
                parts[start] = session.run(_OUTPUTS, {"image": batch[start : start + size]})[0]

        helpers = [self._helpers.submit(work) for _ in range(min(threads, len(starts)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():  # One that is still queued, behind another caller's, has nothing left.
                helper.result()
        return np.concatenate([parts[start] for start in starts])

    @cached_property
    def _helpers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self._threads - 1, "onnxferry")
