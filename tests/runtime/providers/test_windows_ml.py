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
    double(NPU, plugin=True, updates_paused=True)
    result = cli("providers", "--install")
    assert result.exit_code == 1
    assert "paused updates" in result.stderr
