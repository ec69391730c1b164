"""Remember how each candidate did. A cache that cannot be read or written only costs time."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple
from pathlib import Path

from onnxferry.errors import OutputError
from onnxferry.providers.base import Candidate, Outcome
from onnxferry.providers.cache_key import candidate_key
from onnxferry.providers.engines.compile_cache import compiled_folder
from onnxferry.providers.verify.watch import POLL_SECONDS, Watch
from onnxferry.system.storage import write_whole

FAILURE_SECONDS = 24 * 3600
"""How long a failure or time-out stands, since its cause may be gone tomorrow."""
_SHARE_OF_TIME_ON_FAILURES = 1 / 3000  # So that one that took a quarter of an hour stands for a month.


def recall(candidate: Candidate) -> Outcome | None:
    with suppress(OSError, LookupError, RecursionError, TypeError, ValueError):
        entry = json.loads(_path(candidate).read_bytes())
        outcome = Outcome(**entry["outcome"])
        if outcome.problem is not None:
            lasts = max(FAILURE_SECONDS, entry["seconds"] / _SHARE_OF_TIME_ON_FAILURES)
            return outcome if 0 <= time.time() - entry["time"] < lasts else None
        # Without what was compiled, the app's own process would have to compile.
        is_whole = not entry["is_compiled"] or compiled_folder(candidate).exists()
        if is_whole and all(figure >= 0 for figure in astuple(outcome)[1:]):
            return outcome
    return None


def remember(candidate: Candidate, outcome: Outcome, seconds: float) -> None:
    is_compiled = compiled_folder(candidate).exists()
    entry = {"time": time.time(), "seconds": seconds, "is_compiled": is_compiled, "outcome": asdict(outcome)}
    with suppress(OutputError):
        write_whole(_path(candidate), json.dumps(entry).encode())


@contextmanager
def exclusive(candidate: Candidate, watch: Watch) -> Iterator[None]:
    """Wait for any other process that is trying this candidate, since they would share its compile cache."""
    import filelock

    lock = filelock.FileLock(_path(candidate).with_suffix(".lock"))
    with suppress(OSError, NotImplementedError):
        while not lock.is_locked:
            watch.check()
            with suppress(filelock.Timeout):
                lock.acquire(POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _path(candidate: Candidate) -> Path:
    return candidate.cache_dir / "verdicts" / f"{candidate_key(candidate)}.json"
