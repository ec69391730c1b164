"""The JSON file that `bench --save` writes. Every later release must read it."""

import datetime
import json
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from onnxferry.errors import DataError, first_line
from onnxferry.system.storage import require_replaceable, write_whole
from onnxferry_bench.results import Comparison

FORMAT, FORMAT_VERSION = "onnxferry-bench", 1
MAX_BYTES = 2**27


@dataclass(frozen=True)
class Row:
    """One backend at one batch size."""

    backend: str
    device: str
    device_description: str | None
    """None for another tool's backend."""
    precision: str
    is_default: bool
    threads: int
    batch: int
    shapes: dict[str, list[int]]
    load_seconds: float
    first_call_seconds: float
    peak_memory_bytes: int | None
    node_share: float | None
    error_against_cpu: float | None
    accuracy: float | None
    failure: str | None
    rounds: list[list[float]]
    """Every call's seconds."""

    @cached_property
    def percentiles(self) -> list[float]:
        """p50, p90 and p99."""
        return list(np.percentile(np.concatenate(self.rounds), [50, 90, 99]).tolist())

    @property
    def best_round(self) -> float:
        return min(float(np.median(each)) for each in self.rounds)

    @property
    def shapes_text(self) -> str:
        return ", ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in sorted(self.shapes.items()))


@dataclass(frozen=True)
class SavedRun:
    date: str
    model: str
    model_sha256: str
    inputs: str
    machine: dict[str, Any]
    settings: dict[str, Any]
    rows: list[Row]

    @classmethod
    def of(cls, comparison: Comparison, settings: dict[str, Any]) -> "SavedRun":
        """Without what was left out, since other programs' errors can hold paths."""
        work = comparison.workload
        assert work is not None
        rows = [
            Row(
                backend=result.name,
                device=result.device,
                device_description=result.device_description,
                precision=result.precision,
                is_default=result.default,
                threads=result.threads,
                batch=timing.batch,
                shapes=work.shapes[timing.batch],
                load_seconds=result.load_seconds,
                first_call_seconds=result.first_call_seconds,
                peak_memory_bytes=timing.peak_memory_bytes,
                node_share=result.node_share,
                error_against_cpu=result.error_against_cpu,
                accuracy=result.accuracy,
                failure=timing.failure,
                rounds=[[float(f"{seconds:.4g}") for seconds in each] for each in timing.rounds],
            )
            for result in comparison.results
            for timing in result.timings
        ]
        date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        return cls(date, work.model, work.sha256, work.inputs, comparison.machine, settings, rows)

    def save(self, path: Path) -> None:
        check_results_path(path)
        write_whole(path, json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(self)}).encode())

    @classmethod
    def read(cls, path: Path) -> "SavedRun":
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is over the limit of {MAX_BYTES // 2**20} MB")
            stored = json.loads(path.read_bytes())
            if not isinstance(stored, dict) or stored.get("format") != FORMAT:
                raise ValueError("it is not from `onnxferry bench --save`")
            if (version := stored["format_version"]) > FORMAT_VERSION:
                raise ValueError(f"it has format version {version}, so upgrade onnxferry")
            rows = [_checked(Row(**_own_fields(Row, row))) for row in stored["rows"]]
            run = replace(cls(**_own_fields(cls, stored)), rows=rows)
            texts = run.date, run.model, run.model_sha256, run.inputs, run.machine["cpu"]
            if not (rows and all(isinstance(text, str) for text in (*texts, run.machine["versions"]["onnxruntime"]))):
                raise TypeError
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot read results from {path}: {first_line(error)}.") from error
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
            raise DataError(f"Cannot read results from {path}: a field is missing, or of the wrong kind.") from error
        return run


def check_results_path(path: Path) -> None:
    def is_empty_or_ours(file: BinaryIO) -> bool:
        return not (start := file.read(256)) or f'"{FORMAT}"'.encode() in start

    require_replaceable(path, is_empty_or_ours, "does not hold results from onnxferry")


def _own_fields(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """A later release may add fields without a new version."""
    return {field.name: stored[field.name] for field in fields(kind)}


def _checked(row: Row) -> Row:
    times = np.concatenate([np.array(each, float) for each in row.rounds])
    figures = row.peak_memory_bytes, row.node_share, row.error_against_cpu, row.accuracy
    numbers = row.threads, row.batch, row.load_seconds, row.first_call_seconds, *(each or 0 for each in figures)
    texts = row.backend, row.device, row.precision, row.shapes_text, row.device_description or "", row.failure or ""
    if not (all(row.rounds) and all(type(each) in (int, float) for part in row.rounds for each in part)):
        raise TypeError
    if not (all(0 <= each < 1e18 for each in numbers) and all(isinstance(each, str) for each in texts)):
        raise TypeError
    if not ((times > 1e-12) & (times < 1e9)).all():
        raise ValueError("it has a time that is out of range")
    return row
