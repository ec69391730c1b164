"""Which file `auto` runs. The timings here are made up."""

from dataclasses import replace
from pathlib import Path

import pytest

from onnxferry import Classifier
from onnxferry.model.folder import ExportedModel, ModelFile, read_model
from onnxferry.model.metadata import Measurement, Tradeoff
from onnxferry.model.self_test import self_test_model
from onnxferry.providers.base import Candidate, Device, Outcome, Verdict
from onnxferry.providers.preference import ranked
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.verify import trial

GOOD, SLOW, UNPROVEN = Tradeoff(True, 2, 2), Tradeoff(True, 1.2, 2), Tradeoff(False, 3, 3)


def with_tradeoff(model, tradeoff):
    return ExportedModel(tuple(replace(file, info=replace(file.info, tradeoff=tradeoff)) for file in model.files))


def choice(tradeoff, goal="latency", is_named=False, **seconds):
    """`seconds` has a time for each working candidate, such as `cpu_int8`."""
    files = {file.info.kind: file for file in with_tradeoff(self_test_model(), tradeoff).files}
    verdicts = []
    for name, time in seconds.items():
        provider, kind = name.split("_")
        candidate = Candidate(Device(provider, 0, "", "", PROVIDERS[provider].hardware), files[kind], "", 1, Path())
        verdicts.append(Verdict(provider, Outcome(None, 1, 0, 0, time, 1 / time), candidate))
    best = ranked(verdicts, goal, is_named)[0]
    return f"{best.provider}_{best.candidate.file.info.kind}"


@pytest.mark.parametrize("int8_seconds", [0.1, 0.79, 0.81, 1, 10])
@pytest.mark.parametrize(
    ("tradeoff", "goal", "kind"),
    [
        (GOOD, "latency", "int8"),
        (SLOW, "latency", "fp32"),
        (SLOW, "throughput", "int8"),
        (UNPROVEN, "throughput", "fp32"),
    ],
)
def test_no_timing_chooses_among_a_devices_files(tradeoff, goal, kind, int8_seconds):
    assert choice(tradeoff, goal, cpu_fp32=1, cpu_int8=int8_seconds) == f"cpu_{kind}"


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_a_device_with_the_same_answers_need_only_be_faster_and_one_with_others_far_faster(goal):
    assert choice(UNPROVEN, goal, cpu_fp32=1, cuda_fp32=0.9, cuda_fp16=0.1) == "cuda_fp32"
    assert choice(UNPROVEN, goal, cpu_fp32=1, cuda_fp32=1.1) == "cpu_fp32"
    assert choice(GOOD, goal, cpu_fp32=2, cpu_int8=1, cuda_fp32=0.9, cuda_fp16=0.8) == "cpu_int8"
    assert choice(GOOD, goal, cpu_fp32=2, cpu_int8=1, cuda_fp32=0.1, cuda_fp16=0.2) == "cuda_fp16"


def test_only_efficiency_takes_an_npu_file_whose_accuracy_is_unproven():
    assert choice(UNPROVEN, "efficiency", cpu_fp32=1, npu_fp32=5, npu_npu=9) == "npu_npu"
    assert choice(UNPROVEN, "latency", cpu_fp32=1, npu_npu=0.1) == "cpu_fp32"


@pytest.mark.parametrize(
    ("count", "notes", "expected"),
    [(1000, [], True), (150, [], False), (1000, ["8 of 10 stages left in float"], False)],
)
def test_an_int8_file_of_the_first_version_is_judged_by_what_it_records(count, notes, expected):
    info = replace(
        self_test_model().files[1].info, tradeoff=None, validation=Measurement(count, 0.9, 0.99), notes=notes
    )
    assert ModelFile("model.int8.onnx", b"", info).is_worth_running("latency") == expected


@pytest.mark.parametrize(("tradeoff", "precision"), [(GOOD, "int8"), (UNPROVEN, "fp32")])
def test_fresh_caches_give_one_choice_whatever_the_trials_measure(model, tmp_path, monkeypatch, tradeoff, precision):
    times = iter([1, 1, 9, 9, 9, 9, 1, 1])
    monkeypatch.setattr(trial, "best_seconds", lambda call, seconds: next(times))
    files = with_tradeoff(read_model(model), tradeoff)
    assert {Classifier(files, "cpu", threads=1, cache_dir=tmp_path / name).precision for name in "ab"} == {precision}
    assert Classifier(files, "cpu", "int8", threads=1, cache_dir=tmp_path / "a").precision == "int8"


def test_efficiency_takes_an_npu_however_slow():
    assert choice(GOOD, "efficiency", cpu_fp32=1, cuda_fp16=0.1, npu_npu=9) == "npu_npu"


def test_a_named_npu_runs_its_own_file_even_if_unproven():
    assert choice(UNPROVEN, is_named=True, npu_fp32=1, npu_npu=9) == "npu_npu"
    assert choice(UNPROVEN, is_named=True, cuda_fp32=9, cuda_fp16=1) == "cuda_fp32"


def test_a_lossy_file_runs_where_there_is_no_other():
    assert choice(UNPROVEN, cpu_int8=1) == "cpu_int8"


def test_a_device_that_rounds_coarsely_must_be_far_faster_even_with_the_same_file():
    assert choice(UNPROVEN, cpu_fp32=1, npu_fp32=0.6) == "cpu_fp32"
    assert choice(UNPROVEN, cpu_fp32=1, npu_fp32=0.4) == "npu_fp32"
