"""Keep text from elsewhere harmless in a terminal."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Class and file names come from anywhere, and must not drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))
