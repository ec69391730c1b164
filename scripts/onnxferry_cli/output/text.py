"""Plain-text helpers that need no terminal library."""

import json
import os
import re
import shlex
import sys


def quoted(argument: str | os.PathLike[str]) -> str:
    """An argument as it would be typed in this system's shell."""
    text = os.fspath(argument)
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'
    return shlex.quote(text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def percent(share: float | None, decimals: int = 2) -> str:
    return "-" if share is None else f"{share:.{decimals}%}"
