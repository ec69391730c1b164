"""Keep text from elsewhere harmless in a terminal."""

import os
import re
import shlex
import sys

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Class and file names come from anywhere, and must not drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def quoted(argument: str | os.PathLike[str]) -> str:
    """An argument as it would be typed in this system's shell."""
    text = os.fspath(argument)
    if sys.platform == "win32":
        return text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"'
    return shlex.quote(text)
