"""Apple's GPU and Neural Engine."""

from onnxferry.providers.base import Candidate, Provider
from onnxferry.providers.engines.compile_cache import compile_cache
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList

_OPTIONS = {"ModelFormat": "MLProgram", "MLComputeUnits": "ALL", "RequireStaticInputShapes": "1"}


def _providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    return [(candidate.device.ort_name, {**_OPTIONS, "ModelCacheDirectory": compile_cache(candidate, batch_size)})]


PROVIDER = Provider(
    "coreml",
    ("CoreMLExecutionProvider",),
    "It needs macOS 12 or later, where the cpu extra includes it.",
    opener(_providers, fixes_shapes=True),
    tolerance=0.05,  # The Neural Engine computes in fp16.
)
