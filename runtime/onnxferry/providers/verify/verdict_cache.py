"""Remember how each candidate did. A cache that cannot be read or written only costs time."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, astuple
from pathlib import Path

from onnxferry.errors import OutputError
from onnxferry.providers.base import Candidate, Outcome
from onnxferry.providers.cache_key import candidate_key
from onnxferry.system.storage import write_whole

FAILURE_SECONDS = 24 * 3600
"""How long a failure or time-out stands, since its cause may be gone tomorrow."""


def recall(candidate: Candidate) -> Outcome | None:
    with suppress(OSError, LookupError, RecursionError, TypeError, ValueError):
        entry = json.loads(_path(candidate).read_bytes())
        outcome = Outcome(**entry["outcome"])
        if outcome.problem is not None:
            return outcome if 0 <= time.time() - entry["time"] < FAILURE_SECONDS else None
        if all(figure >= 0 for figure in astuple(outcome)[1:]):
            return outcome
    return None


def remember(candidate: Candidate, outcome: Outcome) -> None:
    with suppress(OutputError):
        write_whole(_path(candidate), json.dumps({"time": time.time(), "outcome": asdict(outcome)}).encode())


def _path(candidate: Candidate) -> Path:
    return candidate.cache_dir / "verdicts" / f"{candidate_key(candidate)}.json"
