"""How a long job tells its caller where it is. The libraries never print unasked."""

import logging
import sys
from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with a task's name, the work done and the total, which is 0 when unknown."""


def silent(task: str, done: int, total: int) -> None:
    """The default `Progress`."""


def print_progress(task: str, done: int, total: int) -> None:
    """A `Progress` that rewrites one line, in a notebook or a terminal."""
    sys.stdout.write(f"\r{task + (f' {done / total:.0%}' if total else '...'):<70}")
    sys.stdout.flush()


notices = logging.getLogger("onnxferry.notices")
"""At the INFO level, what was found or chosen in a user's files. The command line always shows it."""
