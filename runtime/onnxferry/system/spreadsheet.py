"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def csv_line(cells: Iterable[str]) -> str:
    """A cell that starts like a formula gets an apostrophe, or the spreadsheet would run it."""
    text = io.StringIO()
    csv.writer(text).writerow(
        f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell for cell in cells
    )
    return text.getvalue()
