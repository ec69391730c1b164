"""Try one candidate in this process: does it open, run on its device and give the right answers?"""

import re
import time
from dataclasses import replace

import numpy as np

from onnxferry.errors import ProviderError
from onnxferry.probes import PROBE_COUNT, TOLERANCES, probe_error, probe_images
from onnxferry.providers import placement
from onnxferry.providers.base import Candidate, Engine, Outcome
from onnxferry.providers.discovery import find_devices
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.sessions import compile_cache
from onnxferry.timing import best_seconds

_TIMING_SECONDS = 0.03
_DIRECTX_ERRORS = {
    "887A0002": "there is no such GPU",
    "887A0004": "no GPU here supports DirectX 12",
    "887A0005": "the GPU was removed or reset",
    "887A0006": "the GPU stopped responding",
}


def run_trial(candidate: Candidate) -> Outcome:
    """Check and time a candidate. Any failure becomes the outcome's problem."""
    outcome = Outcome()
    provider = PROVIDERS[candidate.device.provider]
    try:
        find_devices(provider, candidate.device.index)  # A child process has yet to register the plugin.
        probes = probe_images(candidate.file.info.preprocessing.shape)
        start = time.perf_counter()
        engine = provider.open(candidate, True)
        engine.run(probes[:1])
        outcome = replace(outcome, startup_seconds=time.perf_counter() - start)
        error = check_probes(candidate, engine, (*engine.batch_sizes, *[1] * PROBE_COUNT))
        outcome = replace(outcome, probe_error=error)
        outcome = replace(outcome, node_share=_node_share(candidate, engine))
        batch = np.resize(probes, (max(engine.batch_sizes), *probes.shape[1:]))
        return replace(
            outcome,
            latency_seconds=best_seconds(lambda: engine.run(probes[:1]), _TIMING_SECONDS),
            images_per_second=len(batch) / best_seconds(lambda: engine.run(batch), _TIMING_SECONDS),
        )
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        return replace(outcome, problem=describe_failure(error))


def check_probes(candidate: Candidate, engine: Engine, batch_sizes: tuple[int, ...]) -> float:
    """Run batches of probes, and return the worst error. Raises if any row is out of tolerance."""
    info = candidate.file.info
    probes, expected = probe_images(info.preprocessing.shape), np.array(info.probe_logits, np.float32)
    allowed = max(TOLERANCES[info.kind], PROVIDERS[candidate.device.provider].tolerance)
    worst = 0.0
    for turn, size in enumerate(batch_sizes):
        # Each batch starts on another probe, so that a row left over from the last one shows.
        rows = (np.arange(size) + turn) % PROBE_COUNT
        error = probe_error(engine.run(probes[rows]), expected[rows], spread=float(np.ptp(expected)))
        if error > allowed:
            raise ProviderError(
                f"it gave wrong answers in a batch of {size} (probe error {error:.2g}, limit {allowed:g})"
            )
        worst = max(worst, error)
    return worst


def describe_failure(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    text = " ".join(str(error).split()) or type(error).__name__
    if re.search(r"Unsupported model IR version|is till opset", text):
        version = re.search(r"IR version: \d+|Opset \d+", text)
        return f"the file is too new for this ONNX Runtime ({version[0] if version else 'its opset'})"
    for code, meaning in _DIRECTX_ERRORS.items():
        if code in text.upper():
            return f"{meaning} (DirectX error {code})"
    # Drop the prefix, and the C++ source location and signature that come before the cause.
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    return re.sub(r"\S*[\\/](\w+\.(?:cc|cpp|h))\b", r"\1", text)[:400].rstrip(". ")


def _node_share(candidate: Candidate, engine: Engine) -> float:
    if candidate.device.provider == "cpu":
        return 1.0
    reported = placement.share_in_npu_report(compile_cache(candidate))
    share = min(map(placement.share_on_device, engine.sessions))
    return share if reported is None else reported
