"""The CPU, which every build of ONNX Runtime has."""

from onnxferry.model.onnx_file import Signature
from onnxferry.model.variants import NORMALISED
from onnxferry.providers.base import Candidate, Engine, Provider
from onnxferry.providers.engines.cpu import CpuEngine
from onnxferry.providers.engines.fixed_batch import FixedBatchEngine
from onnxferry.providers.engines.sessions import plain_providers
from onnxferry.system.hardware import cpu_name
from onnxferry.system.ort import CPU_PROVIDER, emulate_int8


def _modes(signature: Signature, threads: int) -> tuple[str, ...]:
    """Pool sizes to try for a few rows. A small model cannot use many cores."""
    counts = sorted({threads, min(threads, 4)}, reverse=True)
    return tuple(f"{count} thread{'s' * (count > 1)}" for count in counts)


def _open(candidate: Candidate, record_placement: bool) -> Engine:
    file = candidate.file
    if file.variant.input == NORMALISED:
        return FixedBatchEngine(candidate, plain_providers, (1,), False, emulate_int8)
    return CpuEngine(file.source, file.signature, candidate.threads, pool_size=int(candidate.mode.split()[0]))


PROVIDER = Provider(
    "cpu",
    (CPU_PROVIDER,),
    "Upgrade ONNX Runtime, or export the model again.",
    _open,
    hardware="cpu",
    built_in_devices=lambda ort_name, wanted_index: {0: (cpu_name(), {})},
    modes=_modes,
)
