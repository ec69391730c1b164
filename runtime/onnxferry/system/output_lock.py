"""Keep two commands from writing one output at once."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import filelock

from onnxferry.errors import OutputError
from onnxferry.system.storage import remove_partials, writing_to


@contextmanager
def output_lock(path: Path) -> Iterator[None]:
    """Hold `path` for this thread, which may take it again. The system frees it if the process dies."""
    lock = _lock(os.path.normcase(path.resolve()))
    try:
        with writing_to(Path(lock.lock_file)):
            lock.acquire(timeout=0)
    except OutputError as error:
        if isinstance(error.__cause__, filelock.Timeout):
            raise OutputError(f"Another onnxferry command is writing {path}: wait, or give another --out.") from None
        raise
    try:
        remove_partials(path)
        yield
    finally:
        lock.release()


@cache
def _lock(name: str) -> filelock.BaseFileLock:
    # Not in the output, which holds results alone.
    key = hashlib.sha256(os.fsencode(f"{Path.home()}\0{name}")).hexdigest()[:24]
    return filelock.FileLock(Path(tempfile.gettempdir(), f"onnxferry-{key}.lock"))
