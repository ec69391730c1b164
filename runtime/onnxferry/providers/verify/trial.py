"""Try one candidate in this process: does it open, run on its device and give the right answers?"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from onnxferry.arrays import Tensors
from onnxferry.errors import ProviderError
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.model.probes import PROBE_COUNT
from onnxferry.providers import plugins
from onnxferry.providers.base import Candidate, Engine, Outcome, Provider
from onnxferry.providers.engines import placement
from onnxferry.providers.registry import PROVIDERS
from onnxferry.system.ort import describe_failure
from onnxferry.system.timing import best_seconds

_TIMING_SECONDS = 0.03

_process_using: dict[str, int] = {}


def open_engine(candidate: Candidate, record_placement: bool = False) -> Engine:
    provider = PROVIDERS[candidate.device.provider]
    # A driver's threads and handles stay with the parent, so a call would fail or wait for ever.
    if not candidate.device.is_cpu and _process_using.setdefault(provider.name, os.getpid()) != os.getpid():
        raise ProviderError("its driver was in use before this process was forked: start processes with `spawn`")
    if candidate.device.plugin_version is not None:
        plugins.register(provider)
    return provider.open(candidate, record_placement)


def run_trial(candidate: Candidate) -> Outcome:
    """Check and time a candidate. Any failure becomes the outcome's problem."""
    outcome = Outcome()
    provider, has_rows = PROVIDERS[candidate.device.provider], candidate.file.signature.batch_axis is not None
    try:
        one, _ = _probe_batch(candidate.file, 1)
        start = time.perf_counter()
        engine = open_engine(candidate, record_placement=True)
        engine.run(one)
        outcome = replace(outcome, startup_seconds=time.perf_counter() - start)
        error = check_probes(candidate, engine, (*engine.batch_sizes, *[1] * (PROBE_COUNT if has_rows else 1)))
        if not candidate.device.is_cpu:  # An engine may take another path for a thread that did not open it.
            with ThreadPoolExecutor(1) as other_thread:
                error = max(error, other_thread.submit(check_probes, candidate, engine, engine.batch_sizes).result())
        outcome = replace(outcome, probe_error=error)
        outcome = replace(outcome, node_share=_node_share(provider, candidate, engine))
        largest = max(engine.batch_sizes)
        batch, _ = _probe_batch(candidate.file, largest)
        latency = best_seconds(lambda: engine.run(one), _TIMING_SECONDS)
        seconds = best_seconds(lambda: engine.run(batch), _TIMING_SECONDS) if has_rows else latency
        return replace(outcome, latency_seconds=latency, images_per_second=largest / seconds)
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        return replace(outcome, problem=describe_failure(error))


def check_probes(candidate: Candidate, engine: Engine, batch_sizes: tuple[int, ...]) -> float:
    """Run batches of probes, and return the worst error. Raises if any row is out of tolerance."""
    file = candidate.file
    allowed = max(file.variant.probe_tolerance, PROVIDERS[candidate.device.provider].tolerance)
    worst = 0.0
    for turn, size in enumerate(batch_sizes):
        # Each batch starts on another probe, so that a row left over from the last one shows.
        inputs, expected = _probe_batch(file, size, first=turn)
        error = file.error(engine.run(inputs), expected)
        if error > allowed:
            where = f" in a batch of {size}" * bool(file.signature.batch_axis)
            raise ProviderError(f"it gave wrong answers{where} (probe error {error:.2g}, limit {allowed:g})")
        worst = max(worst, error)
    return worst


def _probe_batch(file: OnnxFile, size: int, first: int = 0) -> tuple[Tensors, Tensors]:
    inputs, expected = file.probes()
    if file.signature.batch_axis is None:
        return inputs, expected
    rows = (np.arange(size) + first) % len(inputs[0])
    return [tensor[rows] for tensor in inputs], [tensor[rows] for tensor in expected]


def _node_share(provider: Provider, candidate: Candidate, engine: Engine) -> float:
    if candidate.device.is_cpu:
        return 1.0
    reported = provider.reported_node_share(candidate)
    share = min(map(placement.share_on_device, engine.sessions))
    return share if reported is None else reported
