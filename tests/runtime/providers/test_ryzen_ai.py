import os
import shutil

import numpy as np
import pytest
from support import cli
from support.accelerators import FP32, NPU, measured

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


def test_strix_compiles_fp32_to_bf16_and_its_own_file_to_integers(double, xclbin):
    events = double(NPU, pnputil=STRIX, listed=False)
    assert [Classifier(MODEL, "npu", precision).precision for precision in ("auto", "fp32")] == ["int8", "fp32"]
    assert [event["compiled"] for event in events("compiled")] == ["X2", None]
    assert len({event["options"]["cache_dir"] for event in events()}) == 2
    assert not any("xclbin" in event["options"] for event in events())


def test_auto_starts_no_compile_that_cannot_win(double, trials):
    double(NPU, pnputil=STRIX, listed=False)
    trials.outcomes.update(cpu=measured(20e-6), npu=measured(1e-3))
    assert "could not be clearly faster" in Classifier(FP32).explain()
    assert "npu" not in trials.tried
    assert Classifier(MODEL, goal="efficiency").info.kind == "npu"
    assert trials.tried.count("npu") == 1


def test_a_load_that_blocks_takes_bf16_only_once_an_installer_has_compiled_it(double):
    events = double(NPU, pnputil=STRIX, listed=False, cpu_delay=0.02)
    assert "quarter of an hour" in Classifier(FP32).explain()
    assert cli("providers", FP32, "--threads", "2").exit_code == 0
    assert Classifier(FP32, threads=1).provider == "npu"
    assert len(events("compiled")) == 1


def test_a_failed_compile_does_not_stick(double):
    double(NPU, pnputil=STRIX, listed=False, fault="compile fails")
    with pytest.raises(OnnxFerryError, match="compiler failed"):
        Classifier(MODEL, "npu", "int8")
    double(NPU, pnputil=STRIX, listed=False)
    assert Classifier(MODEL, "npu", "int8").provider == "npu"


def test_what_was_compiled_and_then_deleted_is_compiled_in_a_child_again(double, tmp_path):
    events = double(NPU, pnputil=STRIX, listed=False)
    Classifier(MODEL, "npu")
    shutil.rmtree(tmp_path / "cache" / "compiled")
    Classifier(MODEL, "npu")
    assert [event["pid"] == os.getpid() for event in events("compiled")] == [False, False]


def test_no_stray_file_is_left_in_the_working_folder(double, tmp_path):
    double(NPU, pnputil=STRIX, listed=False)
    Classifier(MODEL, "npu")
    assert not list(tmp_path.glob("*.txt"))


@pytest.mark.parametrize("found", [{"pnputil": r"PCI\VEN_1022&DEV_17F2", "listed": False}, {"pnputil": "", "chip": 9}])
def test_a_later_chip_is_tried(double, found):
    double(NPU, **found)
    assert Classifier(MODEL, "npu").provider == "npu"


@pytest.mark.parametrize(
    ("settings", "cause"), [({"fault": "rejected"}, "turned the model down"), ({"pnputil": ""}, "no Ryzen AI NPU")]
)
def test_an_npu_that_does_not_run_the_model_is_not_named(double, settings, cause):
    double(NPU, **{"pnputil": STRIX, "listed": False, **settings})
    with pytest.raises(OnnxFerryError, match=cause):
        Classifier(FP32, "npu")
