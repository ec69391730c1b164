"""Names and inputs for tests against the double of ONNX Runtime. No accelerator runs in them."""

from pathlib import Path

import support
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL
from support import noise

DOUBLES = Path(support.__file__).with_name("doubles")

FP32 = MODEL / "model.onnx"

DML, CUDA, NPU = "DmlExecutionProvider", "CUDAExecutionProvider", "VitisAIExecutionProvider"

BATCH = noise(300, 28, 28, 1)
