"""Apple's GPU and Neural Engine."""

from onnxferry.providers.base import Provider
from onnxferry.providers.engines.fixed_batch import opener

_OPTIONS = {"ModelFormat": "MLProgram", "MLComputeUnits": "ALL", "RequireStaticInputShapes": "1"}

PROVIDER = Provider(
    "coreml",
    ("CoreMLExecutionProvider",),
    "It needs macOS 12 or later, where the cpu extra includes it.",
    opener(lambda candidate: [(candidate.device.ort_name, {**candidate.device.options, **_OPTIONS})]),
    tolerance=0.05,  # The Neural Engine computes in fp16.
)
