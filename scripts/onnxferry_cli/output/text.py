"""Plain-text helpers that need no terminal library."""

import json


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def percent(share: float | None, decimals: int = 2) -> str:
    return "-" if share is None else f"{share:.{decimals}%}"
