"""Every scored image as a row of CSV."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from onnxferry.system.spreadsheet import csv_line
from onnxferry.system.storage import replacing, require_replaceable
from onnxferry_bench.evaluation import Evaluation

_HEADER = "\N{BYTE ORDER MARK}" + csv_line(["image", "truth", "answer", "confidence", "right"])  # Excel needs the mark.


def prediction_rows(evaluation: Evaluation) -> Iterator[bytes]:
    """The header, and then the most confident mistakes first."""
    yield _HEADER.encode()
    is_right = evaluation.is_right
    for row in np.lexsort((-evaluation.confidence, is_right)).tolist():
        names = evaluation.name_of(row), evaluation.truth_of(row), evaluation.answer_of(row)
        yield csv_line([*names, f"{evaluation.confidence[row]:.6f}", str(is_right[row]).lower()]).encode(
            errors="replace"
        )


def check_rows_path(path: Path) -> None:
    require_replaceable(
        path, lambda file: file.readline(200) == _HEADER.encode(), "is not a list of onnxferry's answers"
    )


def write_rows(evaluation: Evaluation, path: Path) -> None:
    with replacing(path) as file:
        file.writelines(prediction_rows(evaluation))
