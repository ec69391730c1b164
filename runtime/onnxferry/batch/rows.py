"""One prediction as a line of a table, of JSON or of CSV. Lines stream, so memory stays flat."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from onnxferry import Failure, Prediction
from onnxferry.model.metadata import ModelInfo
from onnxferry.system.spreadsheet import csv_line
from onnxferry.system.terminal import printable

Row = dict[str, Any]


def as_row(result: Prediction | Failure, top: int) -> Row:
    if isinstance(result, Failure):
        return {"source": result.source, "error": str(result.error)}
    ranked = result.top(top)
    return {
        "source": result.source,
        **({"tags": result.tags} if result.is_multi_label else {}),
        "label": result.label,
        "confidence": ranked[0][1],
        "unfamiliar": result.unfamiliar,
        "top": ranked,
    }


class Layout(ABC):
    def __init__(self, labels: Sequence[str], top: int) -> None:
        self._top = min(top, len(labels))
        self._label_width = min(24, max(5, *map(len, labels)))

    def header(self) -> str:
        return ""

    @abstractmethod
    def line(self, row: Row) -> str: ...


class JsonLines(Layout):
    def line(self, row: Row) -> str:
        return json.dumps(row) + "\n"


class Csv(Layout):
    def header(self) -> str:
        runners_up = [f"{name}_{rank}" for rank in range(2, self._top + 1) for name in ("label", "confidence")]
        return csv_line(["source", "label", "confidence", "unfamiliar", *runners_up, "error"])

    def line(self, row: Row) -> str:
        if "error" in row:
            return csv_line([row["source"], *[""] * (2 * self._top + 1), row["error"]])
        best, *rest = ((label, f"{probability:.6f}") for label, probability in row["top"])
        unfamiliar = "" if row["unfamiliar"] is None else json.dumps(row["unfamiliar"])
        return csv_line([row["source"], *best, unfamiliar, *(cell for pair in rest for cell in pair), ""])


class Table(Layout):
    def header(self) -> str:
        return f"{'Label':{self._label_width}}  Confidence  Source\n"

    def line(self, row: Row) -> str:
        if "error" in row:
            return f"{'-':{self._label_width}}  {'-':>10}  {printable(row['source'])}  (cannot be read)\n"
        remarks = ["unfamiliar"] * bool(row["unfamiliar"])
        remarks += [f"{label} {probability:.1%}" for label, probability in row["top"][1:]]
        aside = f"  ({', '.join(remarks)})" if remarks else ""
        return (
            printable(f"{row['label']:{self._label_width}}  {row['confidence']:10.1%}  {row['source']}{aside}") + "\n"
        )


class TagsCsv(Layout):
    def header(self) -> str:
        return csv_line(["source", "tags", "error"])

    def line(self, row: Row) -> str:
        return csv_line([row["source"], ";".join(row.get("tags", ())), row.get("error", "")])


class TagsTable(Layout):
    def header(self) -> str:
        return f"{'Tags':{2 * self._label_width}}  Source\n"

    def line(self, row: Row) -> str:
        if "error" in row:
            return f"{'-':{2 * self._label_width}}  {printable(row['source'])}  (cannot be read)\n"
        likeliest = ", ".join(f"{label} {probability:.1%}" for label, probability in row["top"])
        tags = "; ".join(row["tags"]) or "(none)"
        return printable(f"{tags:{2 * self._label_width}}  {row['source']}  ({likeliest})") + "\n"


FORMATS: dict[str, type[Layout]] = {"table": Table, "jsonl": JsonLines, "csv": Csv}
_FOR_TAGS = FORMATS | {"table": TagsTable, "csv": TagsCsv}


def layout_for(name: str, info: ModelInfo, top: int) -> Layout:
    return (_FOR_TAGS if info.task.is_multi_label else FORMATS)[name](info.labels, top)
