"""A backend in a process of its own, so that no other's threads, caches or drivers disturb it."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from onnxferry.arrays import Floats, Pixels, in_batches_of
from onnxferry.system.memory import peak_memory
from onnxferry.system.ort import describe_failure
from onnxferry.system.processes import python_command, python_environment
from onnxferry.system.timing import time_calls
from onnxferry_bench.backends.base import Runner
from onnxferry_bench.disturbance import Round
from onnxferry_bench.harness.cpu_wait import with_wait_share
from onnxferry_bench.profile import OperatorTime, profile

Inputs = Callable[[int], Any]
"""For a batch size, what a runner prepares. It must survive pickling."""

_WARM_UP_SHARE = 2 / 3


class WorkerError(Exception):
    """The backend failed, or its process died."""


class Worker:
    """The parent's end. `ask` calls a method of `Child` in the child."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        self._process = subprocess.Popen(
            python_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=python_environment(),
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            problem, answer = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process.kill()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise WorkerError(f"its process died (status {self._process.wait()}) {last_words}".strip()) from None
        if problem:
            raise WorkerError(problem)
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        with suppress(OSError):
            self._process.communicate()
        self._log.close()


class Child:
    """The child's end."""

    def open(self, pickled_opener: bytes, inputs: Inputs, first_batch: int) -> tuple[float, float]:
        """Returns the seconds taken to import and load, and then to give the first answer."""
        start = time.perf_counter()
        self._opener: Callable[[], Runner] = pickle.loads(pickled_opener)
        self._runner = self._opener()
        loaded = time.perf_counter()
        self._inputs = inputs
        self._feeds: dict[int, Any] = {}
        self._runner.run(self._runner.prepare(inputs(first_batch)))
        return loaded - start, time.perf_counter() - loaded

    def warm_up(self, batch_size: int) -> int:
        """Returns the peak memory so far."""
        self._feeds[batch_size] = self._runner.prepare(self._inputs(batch_size))
        self._runner.run(self._feeds[batch_size])
        return peak_memory()

    def profile(self, batch_size: int) -> list[OperatorTime]:
        return profile(lambda: partial(self._opener().run, self._feeds[batch_size]))

    def time(self, batch_size: int, seconds: float) -> Round:
        run, feed = self._runner.run, self._feeds[batch_size]

        def timed(budget: float) -> Round:
            durations, waited = with_wait_share(lambda: time_calls(lambda: run(feed), budget, at_least=1))
            return Round(durations, 0 if self._runner.oversubscribes else waited)

        # The last backend's threads may spin for a while yet: stock ONNX Runtime's do for about 50 ms.
        warm_up = timed(_WARM_UP_SHARE * seconds)
        if sum(warm_up.durations) > 4 * seconds:  # So slow that warming up cannot matter.
            return warm_up
        return timed(seconds)

    def scores(self, batch: Pixels) -> Floats:
        pieces = [batch]
        if self._runner.compiles_each_size:
            pieces = in_batches_of(min(self._feeds, key=lambda timed: -len(batch) % timed + len(batch) / timed), batch)
        return np.concatenate([self._runner.run(self._runner.prepare(piece)) for piece in pieces])[: len(batch)]


def main() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    child = Child()
    with suppress(EOFError):
        while True:
            method, arguments = pickle.load(requests)
            try:
                reply = None, getattr(child, method)(*arguments)
            except Exception as error:  # One backend's failure must not end the comparison.
                reply = describe_failure(error), None  # type: ignore[assignment]
            pickle.dump(reply, replies)
            replies.flush()
