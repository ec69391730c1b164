"""Names and inputs for tests against the double of ONNX Runtime. No accelerator runs in them."""

from pathlib import Path

import support
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL
from onnxferry.providers.base import Outcome
from support import noise

DOUBLES = Path(support.__file__).with_name("doubles")

FP32 = MODEL / "model.onnx"

DML, CUDA, NPU = "DmlExecutionProvider", "CUDAExecutionProvider", "VitisAIExecutionProvider"

BATCH = noise(300, 28, 28, 1)


def measured(seconds, images_per_second=None):
    """The outcome of a trial that went well."""
    return Outcome(None, 1, 0, 0, seconds, images_per_second or 1 / seconds)
