import logging
import zlib

import numpy as np
import pytest
from support.accelerators import BATCH, DML, FP32, measured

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


def test_a_device_that_passes_its_probes_and_fails_real_batches_gets_one_more_chance(double, trials, expected):
    events = double(DML, fails_on=zlib.crc32(BATCH[:1]))
    trials.outcomes["directml"] = measured(0.001)
    classifier = Classifier(FP32)
    assert classifier.provider == "directml"
    np.testing.assert_allclose(classifier.logits(BATCH[:1]), expected[:1], atol=1e-4)
    assert (classifier.provider, len(events("failed"))) == ("cpu", 2)
    assert "kept failing" in classifier.explain()
