import time

import pytest
from support import cli
from support.accelerators import DML, FP32, measured

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.folder import ExportedModel, ModelFile
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL
from onnxferry.providers.base import Outcome
from onnxferry.providers.engines import cpu
from onnxferry.providers.verify import verdict_cache
from onnxferry.system import hardware


def test_running_out_of_memory_once_is_not_remembered(model, tmp_path, monkeypatch):
    file = ExportedModel((ModelFile.read(model / "model.onnx"),))

    def no_memory(*arguments):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(cpu, "open_session", no_memory)
        with pytest.raises(OnnxFerryError, match="out of memory"):
            Classifier(file, cache_dir=tmp_path)
    assert Classifier(file, cache_dir=tmp_path).provider == "cpu"


def test_the_verdict_is_cached_until_the_driver_changes(double, monkeypatch):
    opened = double(DML, device_delay=0.02)

    def children():
        return len({event["pid"] for event in opened()})

    Classifier(FP32)
    Classifier(FP32)
    assert children() == 1
    monkeypatch.setattr(hardware, "drivers", lambda: ("a newer driver",))
    Classifier(FP32)
    assert children() == 2


def test_a_time_out_expires(double, monkeypatch):
    double(DML, fault="hang", cpu_delay=0.01)
    assert Classifier(FP32, probe_timeout=0.5).provider == "cpu"
    double(DML, cpu_delay=0.01)
    assert Classifier(FP32).provider == "cpu"
    tomorrow = time.time() + verdict_cache.FAILURE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert Classifier(FP32).provider == "directml"


@pytest.mark.parametrize("damage", ["", "{", "[1]", '{"outcome": {}}', '{"outcome": {"latency_seconds": "x"}}'])
def test_a_damaged_cache_only_costs_time(tmp_path, damage):
    Classifier(MODEL, cache_dir=tmp_path)
    entries = list(tmp_path.rglob("*.json"))
    assert entries
    for entry in entries:
        entry.write_text(damage)
    assert "works" in Classifier(MODEL, cache_dir=tmp_path).explain()


def test_a_cache_that_cannot_be_written_only_costs_time(double, tmp_path):
    double("MIGraphXExecutionProvider")
    (tmp_path / "file").touch()
    assert Classifier(FP32, "rocm", cache_dir=tmp_path / "file" / "cache").provider == "migraphx"


def test_a_cached_success_is_checked_again_on_load(double):
    double(DML, cpu_delay=0.01)
    assert Classifier(FP32).provider == "directml"
    double(DML, fault="wrong")
    assert Classifier(FP32).provider == "cpu"


def test_a_failure_is_remembered_for_auto_but_not_for_a_named_provider(double, trials):
    double(DML)
    trials.outcomes["directml"] = Outcome("it crashed")
    assert Classifier(FP32).provider == "cpu"
    trials.outcomes["directml"] = measured(0.001)
    assert (Classifier(FP32).provider, Classifier(FP32, "directml").provider) == ("cpu", "directml")


def test_a_device_that_was_short_of_memory_is_tried_again(double, trials):
    double(DML)
    trials.outcomes["directml"] = Outcome("it ran out of memory")
    assert Classifier(FP32).provider == "cpu"
    trials.outcomes["directml"] = measured(0.001)
    assert Classifier(FP32).provider == "directml"


def test_the_providers_command_ignores_cached_verdicts(double, trials):
    double(DML)
    Classifier(FP32)
    assert cli("providers", FP32).exit_code == 0
    assert trials.tried.count("directml") == 2
