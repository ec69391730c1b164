"""Time any ONNX file, as it is, on each provider."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxferry.errors import ProviderError
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE
from onnxferry.model.example_inputs import batched_inputs, input_shapes
from onnxferry.model.examples import GivenInputs, examples
from onnxferry.model.external_file import ExternalFile, Feeds, VettedOnnx
from onnxferry.providers.base import Candidate
from onnxferry.session import Session
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.machine import describe_machine
from onnxferry.system.progress import Progress, silent
from onnxferry_bench.backends.base import Backend, Runner
from onnxferry_bench.backends.ours import verified_backends
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.results import Comparison, Result, Workload


def compare_any(
    path: Path,
    given: GivenInputs,
    *,
    provider: str = "auto",
    batch_sizes: Sequence[int] = (),
    threads: Sequence[int] = (),
    profile: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Each batch size gets its own check and its own processes, since a device may compile for one shape."""
    onnx = VettedOnnx.read(path)
    progress("Running it on the CPU", 0, 0)
    files = examples(onnx, given, batch_sizes or _usual_batch_sizes(onnx, given), usable_cpus())
    rows: dict[tuple[str, int], Result] = {}
    left_out: list[str] = []
    for size, file in files.items():
        progress("Checking providers", 0, 0)
        try:
            backends, reasons = verified_backends([file], provider, partial(_backend, file), threads)
        except ProviderError as error:
            if not rows or batch_sizes:
                raise
            left_out.append(f"batches of {size:,}: {error}")
            continue
        is_profiled = profile and size == min(files)
        results, dropped = run_benchmark(
            backends, partial(_same, file.example), [size], (), None, progress, is_profiled
        )
        left_out += reasons + dropped
        for result in results:
            key = result.device, result.threads
            rows[key] = _joined(rows[key], result) if key in rows else result
    shapes = {size: {name: list(np.shape(each)) for name, each in file.example.items()} for size, file in files.items()}
    inputs = hashlib.sha256(given.file.read_bytes()).hexdigest()[:16] if given.file else "generated"
    sizes = tuple(size for size in files if any(each.batch == size for row in rows.values() for each in row.timings))
    workload = Workload(onnx.name, onnx.sha256(), shapes, inputs)
    return Comparison(list(rows.values()), sizes, 0, list(dict.fromkeys(left_out)), describe_machine(), workload)


def _usual_batch_sizes(onnx: VettedOnnx, given: GivenInputs) -> Sequence[int]:
    if given or not batched_inputs(onnx.header.inputs):
        return ()
    shapes = list(input_shapes(onnx.header.inputs, {}).values())
    is_small_image = len(shapes) == 1 and len(shapes[0]) == 4 and math.prod(shapes[0]) <= 3 * LARGEST_SMALL_SIDE**2
    return 1, 256 if is_small_image else 16


def _backend(file: ExternalFile, candidate: Candidate, provider: str) -> Backend:
    opener = partial(_open, file, provider, candidate.threads)
    return Backend(file.name, candidate.device.name, candidate.precision, opener, file.onnx.size)


def _open(file: ExternalFile, provider: str, threads: int) -> Runner:
    return Runner(Session((file,), provider, threads=threads).run, dict)


def _same(feeds: Feeds, _batch_size: int) -> Feeds:
    return feeds


def _joined(earlier: Result, later: Result) -> Result:
    """With the worse of their checks."""
    return replace(
        earlier,
        timings=earlier.timings + later.timings,
        node_share=min(earlier.node_share or 0, later.node_share or 0),
        error_against_cpu=max(earlier.error_against_cpu or 0, later.error_against_cpu or 0),
        profile=earlier.profile or later.profile,
    )
