import logging

import numpy as np
import pytest
from support.accelerators import BATCH, DML, FP32

from onnxferry import Classifier, OnnxFerryError


def test_when_a_device_is_lost_auto_chooses_again_and_a_named_one_raises(double, tmp_path, expected, caplog):
    double(DML, cpu_delay=0.01)
    automatic, named = Classifier(FP32), Classifier(FP32, "directml")
    assert automatic.provider == "directml"
    (tmp_path / "lost").touch()
    with caplog.at_level(logging.WARNING):
        np.testing.assert_allclose(automatic.logits(BATCH[:2]), expected[:2], atol=1e-4)
    assert automatic.provider == "cpu"
    assert "887A0005" in caplog.text
    with pytest.raises(OnnxFerryError, match="887A0005"):
        named.logits(BATCH[:2])
    (tmp_path / "lost").unlink()
    np.testing.assert_allclose(named.logits(BATCH[:2]), expected[:2], atol=1e-4)
    assert named.provider == "directml"
