import pytest
from support.accelerators import BATCH, FP32

from onnxferry import Classifier


@pytest.fixture(scope="module")
def expected():
    return Classifier(FP32, "cpu").logits(BATCH)
