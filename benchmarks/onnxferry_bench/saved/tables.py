"""The results of several runs, in one table for each piece of work."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnxferry.system.spreadsheet import csv_line
from onnxferry.system.terminal import printable
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench.saved.file import Row, SavedRun

HEADERS = ("Machine", "Backend", "Threads", "p50", "p90", "p99", "Per second", "Load", "Memory", "Nodes", "Error")
TEXT_COLUMNS = (0, 1)

_CSV_FROM_ROW = ("load_seconds", "first_call_seconds", "peak_memory_bytes", "node_share", "error_against_cpu")


@dataclass(frozen=True)
class Entry:
    source: str
    """The name of its file."""
    run: SavedRun
    row: Row

    @property
    def machine(self) -> str:
        runtime = self.run.machine["versions"]["onnxruntime"]
        return f"{self.source}: {self.run.machine['cpu']}, ONNX Runtime {runtime}, {self.run.date[:10]}"

    @property
    def backend(self) -> str:
        row = self.row
        device = row.device if row.device == "cpu" else row.device_description or row.device
        return f"{row.backend} on {device}, {row.precision}"

    @property
    def cells(self) -> list[str]:
        row = self.row
        speed = [*map(readable, row.percentiles), f"{row.batch / row.percentiles[0]:,.1f}", readable(row.load_seconds)]
        return [
            *(self.machine, self.backend, str(row.threads)),
            *(["timing failed", "-", "-", "-", "-"] if row.failure else speed),
            file_size(row.peak_memory_bytes),
            "-" if row.node_share is None else f"{row.node_share:.0%}",
            "-" if row.error_against_cpu is None else f"{row.error_against_cpu:.1e}",
        ]


@dataclass(frozen=True)
class Table:
    title: str
    entries: list[Entry]
    """The fastest first."""


def tables(runs: Sequence[tuple[str, SavedRun]]) -> list[Table]:
    """Rows share one only if they ran the same model on the same inputs."""
    groups: dict[tuple[str, str, int, str], list[Entry]] = {}
    for source, run in runs:
        for row in run.rows:
            groups.setdefault((run.model_sha256, run.inputs, row.batch, row.shapes_text), []).append(
                Entry(source, run, row)
            )
    models = list(dict.fromkeys(key[0] for key in groups))
    return [
        Table(
            f"{entries[0].run.model} ({sha256[:8]}), {shapes}, {_inputs(inputs)}",
            sorted(entries, key=lambda entry: (bool(entry.row.failure), entry.row.percentiles[0])),
        )
        for (sha256, inputs, _, shapes), entries in sorted(
            groups.items(), key=lambda item: (models.index(item[0][0]), item[0])
        )
    ]


def as_markdown(found: Sequence[Table]) -> str:
    alignment = "".join("|---" if column in TEXT_COLUMNS else "|--:" for column in range(len(HEADERS))) + "|"
    lines: list[str] = []
    for table in found:
        rows = [
            "| " + " | ".join(map(_as_plain_text, cells)) + " |"
            for cells in (HEADERS, *(each.cells for each in table.entries))
        ]
        lines += [f"### {_as_plain_text(table.title)}", "", rows[0], alignment, *rows[1:], ""]
    return "\n".join(lines)


def as_csv(found: Sequence[Table]) -> str:
    """One row for each timing, which says what work it did. Times are in seconds."""
    work = ("model", "model_sha256", "inputs", "shapes", "batch", "file", "date", "cpu", "onnxruntime")
    setting = ("backend", "device", "device_description", "precision", "threads")
    lines = [csv_line((*work, *setting, "p50", "p90", "p99", "per_second", *_CSV_FROM_ROW, "accuracy", "failure"))]
    for entry in (entry for table in found for entry in table.entries):
        run, row = entry.run, entry.row
        cells = (
            *(run.model, run.model_sha256, run.inputs, row.shapes_text, row.batch, entry.source, run.date),
            *(run.machine["cpu"], run.machine["versions"]["onnxruntime"], *(getattr(row, name) for name in setting)),
            *([None] * 4 if row.failure else [*row.percentiles, row.batch / row.percentiles[0]]),
            *(getattr(row, name) for name in (*_CSV_FROM_ROW, "accuracy", "failure")),
        )
        lines.append(
            csv_line(
                "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell))
                for cell in cells
            )
        )
    return "".join(lines)


def _inputs(kind: str) -> str:
    return {"images": "images", "generated": "generated inputs"}.get(kind, f"inputs {kind[:8]}")


def _as_plain_text(text: str) -> str:
    """Nothing in it can start markup or a link, or end a cell."""
    escaped = re.sub(r"[\\`*\[\]|~#$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
