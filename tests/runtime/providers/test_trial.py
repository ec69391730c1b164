import json
import sys

import numpy as np
import pytest
from support import cli
from support.accelerators import BATCH, DML, FP32

from onnxferry import Classifier, OnnxFerryError


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("libraries missing", "did not attach"),
        ("no nodes", "took no node"),
        ("no convolutions", "left 1 Conv"),
        ("first row only", "wrong answers in a batch of 256"),
        ("wrong", "wrong answers in a batch of 1"),
        ("nan", "NaN"),
        ("abort", "crashed"),
        ("abort on first run", "crashed"),
        ("hang", "timed out"),
    ],
)
def test_a_faulty_provider_is_turned_down_with_its_reason(double, expected, capfd, fault, reason):
    double(DML, fault=fault, cpu_delay=0.005)
    timeout = 1 if fault == "hang" else None
    classifier = Classifier(FP32, probe_timeout=timeout)
    assert classifier.provider == "cpu"
    assert reason in next(line for line in classifier.explain().splitlines() if "directml with" in line)
    np.testing.assert_allclose(classifier.logits(BATCH[:3]), expected[:3], atol=1e-4)
    with pytest.raises(OnnxFerryError, match=reason):
        Classifier(FP32, "directml", probe_timeout=timeout)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(("fault", "works"), [(None, True), ("no nodes", False), ("no convolutions", False)])
def test_placement_comes_from_the_profile_in_runtime_1_23(double, fault, works):
    double(DML, fault=fault, old=True, cpu_delay=0.01)
    assert Classifier(FP32).provider == ("directml" if works else "cpu")


def test_start_up_is_reported_apart_from_latency(double):
    double(DML, fault="slow start")
    (verdict,) = json.loads(cli("providers", FP32, "--provider", "directml", "--json").stdout)["candidates"]
    assert verdict["startup_seconds"] > 2
    assert verdict["latency_seconds"] < 1
    assert verdict["node_share"] == 0.75


def test_a_frozen_app_without_the_hook_starts_no_child(double, monkeypatch):
    opened = double(DML, cpu_delay=0.01)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    classifier = Classifier(FP32)
    assert classifier.provider == "cpu"
    assert "frozen" in classifier.explain()
    assert opened() == []
