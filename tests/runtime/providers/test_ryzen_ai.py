import numpy as np
import pytest
from support.accelerators import FP32, NPU

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL

PHOENIX, STRIX = r"PCI\VEN_1022&DEV_1502&REV_00", r"PCI\VEN_1022&DEV_17F0&REV_20"


@pytest.fixture
def xclbin(tmp_path, monkeypatch):
    monkeypatch.setenv("RYZEN_AI_INSTALLATION_PATH", str(tmp_path))
    path = tmp_path / "voe-4.0-win_amd64" / "xclbins" / "phoenix" / "4x4.xclbin"
    path.parent.mkdir(parents=True)
    path.touch()
    return path


def test_phoenix_gets_its_xclbin_and_the_npu_file_one_image_at_a_time(double, xclbin, sample):
    on_cpu = Classifier(MODEL / "model.npu.onnx").logits(sample.test.images[:7])
    opened = double(NPU, pnputil=PHOENIX, listed=False, old=True, fault="first row only")
    classifier = Classifier(MODEL, "npu")
    assert (classifier.provider, classifier.precision, classifier.info.kind) == ("npu", "int8", "npu")
    np.testing.assert_array_equal(classifier.logits(sample.test.images[:7]), on_cpu)
    assert "90% of the nodes" in classifier.explain()
    assert {(event["batch"], event["options"]["target"], event["options"]["xclbin"]) for event in opened()} == {
        (1, "X1", str(xclbin))
    }


def test_phoenix_says_what_it_lacks(double, xclbin):
    opened = double(NPU, pnputil=PHOENIX, listed=False)
    for file in ("model.onnx", "model.int8.onnx"):
        with pytest.raises(OnnxFerryError, match="--target ryzen-ai"):
            Classifier(MODEL / file, "npu")
    xclbin.unlink()
    with pytest.raises(OnnxFerryError, match=r"4x4\.xclbin, which Ryzen AI 1\.7\.1 has"):
        Classifier(MODEL, "npu")
    assert opened() == []


def test_strix_takes_two_files_each_with_its_own_cache_and_no_xclbin(double, xclbin):
    opened = double(NPU, pnputil=STRIX, listed=False, device_delay=0.01)
    assert Classifier(MODEL).provider == "cpu"
    assert Classifier(MODEL, goal="efficiency").provider == "npu"
    assert len({event["options"]["cache_dir"] for event in opened()}) == 2
    assert all(event["options"]["target"] == "X2" and "xclbin" not in event["options"] for event in opened())


@pytest.mark.parametrize(
    ("settings", "cause"), [({"fault": "rejected"}, "turned the model down"), ({"pnputil": ""}, "no Ryzen AI NPU")]
)
def test_an_npu_that_does_not_run_the_model_is_not_named(double, settings, cause):
    double(NPU, **{"pnputil": STRIX, "listed": False, **settings})
    with pytest.raises(OnnxFerryError, match=cause):
        Classifier(FP32, "npu")
