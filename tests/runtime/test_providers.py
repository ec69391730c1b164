"""Provider choice, against a double of ONNX Runtime. No accelerator runs here."""

import json
import logging
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st
from support import cli, noise

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL
from onnxferry.providers import plugins, windows_ml
from onnxferry.providers.backends import cuda
from onnxferry.providers.engines.fixed_batch import pieces
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.verify import verdict_cache
from onnxferry.system import hardware

DOUBLES = Path(support.__file__).with_name("doubles")
FP32 = MODEL / "model.onnx"
DML, CUDA, NPU = "DmlExecutionProvider", "CUDAExecutionProvider", "VitisAIExecutionProvider"
PHOENIX, STRIX = r"PCI\VEN_1022&DEV_1502&REV_00", r"PCI\VEN_1022&DEV_17F0&REV_20"
BATCH = noise(300, 28, 28, 1)


@pytest.fixture(scope="module")
def expected():
    return Classifier(FP32, "cpu").logits(BATCH)


@pytest.fixture
def double(monkeypatch, tmp_path):
    """Installs the double, and returns a function that lists the sessions opened on it."""

    def install(provider, **settings):
        monkeypatch.setenv("ORT_DOUBLE", json.dumps({"provider": provider, "folder": str(tmp_path), **settings}))
        monkeypatch.setenv("ONNXFERRY_CACHE", str(tmp_path / "cache"))
        monkeypatch.syspath_prepend(DOUBLES)
        if settings.get("plugin"):
            monkeypatch.syspath_prepend(DOUBLES / "windowsml_double")
        monkeypatch.setattr(plugins, "_versions", {})
        import ort_double

        ort_double.install(monkeypatch.setattr)
        (tmp_path / "events").touch()
        return lambda key="provider": [
            event for event in map(json.loads, (tmp_path / "events").read_text().splitlines()) if key in event
        ]

    yield install
    sys.modules.pop("windowsml", None)
    windows_ml._catalog.cache_clear()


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


@pytest.mark.parametrize(("delay", "winner"), [("cpu_delay", "directml"), ("device_delay", "cpu")])
def test_auto_takes_the_faster_device(double, delay, winner):
    double(DML, **{delay: 0.02})
    assert Classifier(FP32).provider == winner


def test_start_up_is_reported_apart_from_latency(double):
    double(DML, fault="slow start")
    (verdict,) = json.loads(cli("providers", FP32, "--provider", "directml", "--json").stdout)["candidates"]
    assert verdict["startup_seconds"] > 2
    assert verdict["latency_seconds"] < 1
    assert verdict["node_share"] == 0.75


def test_directml_gets_fixed_shapes_and_one_run_at_a_time(double, expected):
    opened = double(DML, devices=2)
    pair = [Classifier(FP32, "directml:1") for _ in range(2)]
    assert pair[0].provider == "directml:1"
    sizes = [1, 2, 7, 33, 257, 300] * 3
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda turn: pair[turn % 2].logits(BATCH[: sizes[turn]]), range(len(sizes))))
    for size, logits in zip(sizes, results, strict=True):
        np.testing.assert_allclose(logits, expected[:size], atol=1e-4)
    assert {(event["batch"], event["mem_pattern"], event["options"]["device_id"]) for event in opened()} == {
        (1, False, "1"),
        (256, False, "1"),
    }


@pytest.mark.parametrize(("listed", "cause"), [(True, "no device 3, only directml:0"), (False, "no such adapter")])
def test_a_device_index_that_does_not_exist_is_an_error(double, listed, cause):
    double(DML, listed=listed)
    with pytest.raises(OnnxFerryError, match=cause):
        Classifier(FP32, "directml:3")


def test_a_list_is_tried_in_order(double, caplog):
    double(DML, device_delay=0.02)
    assert Classifier(FP32, ["cuda", "directml", "cpu"]).provider == "directml"
    assert "Passed over cuda" in caplog.text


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


def test_a_frozen_app_without_the_hook_starts_no_child(double, monkeypatch):
    opened = double(DML, cpu_delay=0.01)
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    classifier = Classifier(FP32)
    assert classifier.provider == "cpu"
    assert "frozen" in classifier.explain()
    assert opened() == []


def test_cuda_graphs_give_every_row_from_any_thread(double, monkeypatch, capfd):
    batch, fp16 = noise(4096 + 300, 28, 28, 1), MODEL / "model.fp16.onnx"
    expected = Classifier(fp16, "cpu").logits(batch)
    opened = double(CUDA)
    monkeypatch.setitem(PROVIDERS, "cuda", replace(PROVIDERS["cuda"], modes=lambda signature, threads: (cuda.GRAPHS,)))
    classifier = Classifier(fp16, "cuda")
    sizes = [1, 2, 7, 33, 65, 300, len(batch)]
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda size: classifier.logits(batch[:size]), sizes), classifier.logits(batch)]
    for logits, size in zip(results, [*sizes, len(batch)], strict=True):
        np.testing.assert_allclose(logits, expected[:size], atol=0.05)
    assert opened()[-1]["options"] == {"device_id": "0", "use_tf32": "0", "prefer_nhwc": "1", "enable_cuda_graph": "1"}
    assert len({event["captured"][0] for event in opened("captured") if event["pid"] == os.getpid()}) == 2
    assert capfd.readouterr().out == ""


def test_cuda_runs_without_graphs_where_they_fail(double, expected):
    double(CUDA, fault="no graphs")
    classifier = Classifier(FP32, "cuda")
    assert "* cuda with model.onnx (no graphs): works" in classifier.explain()
    np.testing.assert_allclose(classifier.logits(BATCH[:5]), expected[:5], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "ort_name", "option", "also"),
    [
        ("tensorrt", "TensorrtExecutionProvider", "trt_engine_cache_path", [CUDA]),
        ("tensorrt", "NvTensorRtRtxExecutionProvider", "device_id", []),
        ("rocm", "MIGraphXExecutionProvider", "migraphx_model_cache_dir", []),
        ("rocm", "ROCMExecutionProvider", "device_id", []),
        ("migraphx", "AMDGPUExecutionProvider", "device_id", []),
        ("openvino:1", "OpenVINOExecutionProvider", "device_type", []),
        ("coreml", "CoreMLExecutionProvider", "ModelFormat", []),
    ],
)
def test_each_provider_gets_its_options(double, expected, name, ort_name, option, also):
    opened = double(ort_name)
    np.testing.assert_allclose(Classifier(FP32, name).logits(BATCH[:5]), expected[:5], atol=1e-4)
    assert all(option in event["options"] and event["also"] == also for event in opened())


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


def test_bench_has_a_row_for_each_device_that_works_and_none_for_one_that_does_not(double):
    def devices():
        report = json.loads(cli("bench", FP32, "--batch", "1", "--json").stdout)
        return [result["device"] for result in report["results"]], " ".join(report["left_out"])

    double(DML)
    assert devices()[0] == ["cpu", "directml"]
    double(CUDA, fault="no nodes")
    rows, left_out = devices()
    assert rows == ["cpu"]
    assert "model.onnx on cuda: it attached but took no node" in left_out


@given(st.integers(1, 10_000), st.sampled_from([(1,), (1, 16), (1, 256), (1, 4, 16, 64), (1, 64, 256, 1024, 4096)]))
def test_pieces_cover_every_row_once(count, sizes):
    plan = list(pieces(count, sizes))
    assert [start for start, _ in plan] == np.cumsum([0] + [size for _, size in plan[:-1]]).tolist()
    assert plan[-1][0] < count <= sum(plan[-1])
    assert {size for _, size in plan} <= set(sizes)
