"""`predict --out`: rows stream into a journal, which outlives a kill, and become the result when all are there."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from onnxferry.batch.rows import Layout, Row
from onnxferry.errors import OutputError, SettingError
from onnxferry.system.storage import remove_partials, replacing, writing_to

_MARK = b'{"onnxferry_job": '
_OUR_RESULTS = re.compile(
    rb"\Z|source,label,confidence,unfamiliar,(?:label_2,|error\r?\n)|Label +Confidence  Source\n"
    rb'|\{"source": ".*", (?:"label": ".*", "confidence": .*, "unfamiliar": |"error": ")'
)
_SECONDS_BETWEEN_FLUSHES = 0.25


class Journal:
    """Its first line describes the job. Each later one holds a file's size and time, and its row."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self.path = Path(f"{out}.unfinished")
        self.rows = 0

    def check(self, may_replace: bool) -> None:
        """Refuse, before any work, to overwrite someone else's file or to drop an unfinished job."""
        for path, ours in ((self._out, _OUR_RESULTS), (self.path, re.compile(re.escape(_MARK)))):
            if os.path.lexists(path) and not (path.is_file() and ours.match(_first_line(path))):
                raise OutputError(f"{path} was not written by onnxferry, so it stays: give another --out.")
        if self.path.exists() and not may_replace:
            raise OutputError(f"{self._out} is unfinished: continue it with --resume, or start again with --force.")

    def start(self, job: dict[str, Any], names: Iterator[str], resume: bool) -> Iterator[str]:
        """Returns the names that are still to do."""
        remove_partials(self.path)
        if not (resume and self.path.exists()):
            with replacing(self.path) as file:
                file.write(_MARK + json.dumps(job).encode() + b"}\n")
            return names
        with writing_to(self.path), self.path.open("r+b") as file:
            self._require_same(job, file.readline())
            end = file.tell()
            for name in names:
                # Work stands up to the first file that is new or has changed, or a line that a kill has cut.
                if not _records(line := file.readline(), name):
                    names = chain([name], names)
                    break
                end += len(line)
                self.rows += 1
            file.truncate(end)
        return names

    def extend(self, rows: Iterable[Row]) -> Iterator[int]:
        """Yields the number of rows so far, each time that they reach the disk."""
        due = 0.0
        with writing_to(self.path), self.path.open("ab") as file:
            for row in rows:
                file.write(json.dumps([_stamp(row["source"]), row]).encode() + b"\n")
                self.rows += 1
                if time.monotonic() > due:
                    file.flush()
                    due = time.monotonic() + _SECONDS_BETWEEN_FLUSHES
                    yield self.rows

    def finish(self, layout: Layout) -> int:
        """Write the result. Returns how many of its rows are errors."""
        failures = 0
        with replacing(self._out) as result, self.path.open("rb") as lines:
            result.write(layout.header().encode())
            lines.readline()
            for _, row in map(json.loads, lines):
                failures += "error" in row
                result.write(layout.line(row).encode(errors="backslashreplace"))
        self.path.unlink()
        return failures

    def _require_same(self, job: dict[str, Any], header: bytes) -> None:
        try:
            saved = dict(json.loads(header)["onnxferry_job"])
        except (RecursionError, TypeError, ValueError):
            raise OutputError(f"{self.path} is damaged: start again with --force.") from None
        if changed := [f"{name} ({saved.get(name)})" for name in job if saved.get(name) != job[name]]:
            raise SettingError(
                f"Cannot resume {self._out}, which was started with another {', '.join(changed)}: "
                "repeat the first command, or start again with --force."
            )


def _first_line(path: Path) -> bytes:
    with writing_to(path), path.open("rb") as file:
        return file.readline(2**16)


def _stamp(name: str) -> str | None:
    try:
        found = os.stat(name)  # noqa: PTH116 (Python 3.11 interns each Path's parts)
    except (OSError, ValueError):
        return None
    return f"{found.st_size} {found.st_mtime_ns}"


def _records(line: bytes, name: str) -> bool:
    try:
        stamp, row = json.loads(line)
        return bool(line.endswith(b"\n") and row["source"] == name and stamp == _stamp(name))
    except (LookupError, RecursionError, TypeError, ValueError):
        return False
