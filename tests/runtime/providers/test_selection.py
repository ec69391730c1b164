from dataclasses import replace

import pytest
from support.accelerators import DML, FP32, measured

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.self_test import SELF_TEST_FOLDER


@pytest.mark.parametrize(("delay", "winner"), [("cpu_delay", "directml"), ("device_delay", "cpu")])
def test_auto_takes_the_faster_device(double, delay, winner):
    double(DML, **{delay: 0.02})
    assert Classifier(FP32).provider == winner


@pytest.mark.parametrize(("listed", "cause"), [(True, "no device 3, only directml:0"), (False, "no such adapter")])
def test_a_device_index_that_does_not_exist_is_an_error(double, listed, cause):
    double(DML, listed=listed)
    with pytest.raises(OnnxFerryError, match=cause):
        Classifier(FP32, "directml:3")


def test_a_list_is_tried_in_order(double, caplog):
    double(DML, device_delay=0.02)
    assert Classifier(FP32, ["cuda", "directml", "cpu"]).provider == "directml"
    assert "Passed over cuda" in caplog.text


@pytest.mark.parametrize(("goal", "winner"), [("latency", "cpu"), ("throughput", "directml")])
def test_the_goal_decides_between_a_quick_answer_and_many(double, trials, goal, winner):
    double(DML)
    trials.outcomes.update(cpu=measured(0.001, 1000), directml=measured(0.01, 9000))
    assert Classifier(FP32, goal=goal).provider == winner


def test_a_device_that_failed_its_trial_is_not_taken_however_fast(double, trials):
    double(DML)
    trials.outcomes["directml"] = replace(measured(0.001), problem="it took no node")
    assert Classifier(FP32).provider == "cpu"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_precision_that_is_asked_for_is_the_one_that_runs(trials, tmp_path, precision):
    assert Classifier(SELF_TEST_FOLDER, "cpu", precision, cache_dir=tmp_path).precision == precision


def test_a_file_made_for_cpus_runs_on_a_gpu_only_if_that_is_named(double, trials):
    double(DML)
    trials.outcomes["directml"] = measured(0.001)
    file = SELF_TEST_FOLDER / "model.int8.onnx"
    assert (Classifier(file).provider, Classifier(file, "directml").provider) == ("cpu", "directml")
