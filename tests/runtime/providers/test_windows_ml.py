import os

import pytest
from support import cli
from support.accelerators import FP32, NPU

from onnxferry import Classifier, OnnxFerryError


def test_windows_ml_downloads_only_when_asked(double, tmp_path):
    opened = double(NPU, plugin=True, chip=0x17F0)
    assert Classifier(FP32, goal="efficiency").provider == "cpu"
    with pytest.raises(OnnxFerryError, match="providers --install"):
        Classifier(FP32, "npu")
    assert not (tmp_path / "downloaded").exists()
    assert cli("providers", FP32, "--install", "--provider", "npu").exit_code == 0
    assert Classifier(FP32, "npu").provider == "npu"
    assert all(event["by_plugin"] for event in opened())


def test_a_blocked_download_names_its_likely_causes(double):
    double(NPU, plugin=True, blocked=[NPU])
    result = cli("providers", "--install")
    assert result.exit_code == 1
    assert "paused updates" in result.stderr


def test_one_failed_download_does_not_block_the_others(double):
    double(NPU, plugin=True, chip=0x17F0, blocked=["MIGraphXExecutionProvider"])
    result = cli("providers", FP32, "--install", "--provider", "npu")
    assert (result.exit_code, f"Ready: {NPU}" in result.stderr, "MIGraphX" in result.stderr) == (1, True, True)


def test_the_radeon_plugin_gets_its_own_cache_option(double, tmp_path):
    opened = double("MIGraphXExecutionProvider", plugin=True)
    (tmp_path / "downloaded").touch()
    assert Classifier(FP32, "migraphx").provider == "migraphx"
    assert all(list(event["options"]) == ["cache_dir"] for event in opened())


@pytest.mark.parametrize("fault", ["plugin aborts", "wrong"])
def test_a_plugin_enters_the_app_only_once_it_has_passed(double, tmp_path, fault):
    events = double("MIGraphXExecutionProvider", plugin=True, fault=fault, cpu_delay=0.01)
    (tmp_path / "downloaded").touch()
    classifier = Classifier(FP32)
    assert classifier.provider == "cpu"
    assert ("crashed" if "aborts" in fault else "wrong answers") in classifier.explain()
    children = [event["pid"] for event in events("registered")]
    assert children
    assert os.getpid() not in children
    Classifier(FP32)
    assert len(events("registered")) == len(children)
