import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support import noise
from support.accelerators import BATCH, CUDA, DML, FP32

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.self_test import SELF_TEST_FOLDER as MODEL
from onnxferry.providers.backends import cuda
from onnxferry.providers.engines.fixed_batch import DEVICE_LOCK
from onnxferry.providers.registry import PROVIDERS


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


def test_cuda_graphs_give_every_row_from_any_thread(double, monkeypatch, capfd):
    batch, fp16 = noise(4096 + 300, 28, 28, 1), MODEL / "model.fp16.onnx"
    expected = Classifier(fp16, "cpu").logits(batch)
    opened = double(CUDA)
    monkeypatch.setitem(PROVIDERS, "cuda", replace(PROVIDERS["cuda"], modes=lambda signature, threads: (cuda.GRAPHS,)))
    classifier = Classifier(fp16, "cuda")
    sizes, captured_at_load = [1, 2, 7, 33, 65, 300, len(batch)], opened("captured")
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda size: classifier.logits(batch[:size]), sizes), classifier.logits(batch)]
    for logits, size in zip(results, [*sizes, len(batch)], strict=True):
        np.testing.assert_allclose(logits, expected[:size], atol=0.05)
    assert opened()[-1]["options"] == {"device_id": "0", "use_tf32": "0", "prefer_nhwc": "1", "enable_cuda_graph": "1"}
    assert len({event["captured"][0] for event in opened("captured") if event["pid"] == os.getpid()}) == 2
    assert opened("captured") == captured_at_load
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
        ("tensorrt", "NvTensorRtRtxExecutionProvider", "nv_runtime_cache_path", []),
        ("rocm", "MIGraphXExecutionProvider", "migraphx_model_cache_dir", []),
        ("rocm", "ROCMExecutionProvider", "device_id", []),
        ("migraphx", "AMDGPUExecutionProvider", "cache_dir", []),
        ("openvino:1", "OpenVINOExecutionProvider", "cache_dir", []),
        ("coreml", "CoreMLExecutionProvider", "ModelCacheDirectory", []),
    ],
)
def test_each_provider_gets_its_options(double, expected, name, ort_name, option, also):
    opened = double(ort_name)
    np.testing.assert_allclose(Classifier(FP32, name).logits(BATCH[:5]), expected[:5], atol=1e-4)
    assert all(option in event["options"] and event["also"] == also for event in opened())


@pytest.mark.parametrize(("file", "enabled"), [("model.onnx", "False"), ("model.fp16.onnx", "True")])
def test_tensorrt_computes_in_fp16_only_for_the_fp16_file(double, trials, file, enabled):
    opened = double("TensorrtExecutionProvider")
    Classifier(MODEL / file, "tensorrt")
    assert {event["options"]["trt_fp16_enable"] for event in opened()} == {enabled}


def test_cuda_does_not_run_under_tensorrts_name(double):
    double("TensorrtExecutionProvider", fault="no nodes")
    with pytest.raises(OnnxFerryError, match="would run on CUDA"):
        Classifier(FP32, "tensorrt")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_child_of_a_fork_can_use_a_device_that_was_busy():
    with DEVICE_LOCK:
        if (child := os.fork()) == 0:
            os._exit(DEVICE_LOCK.locked())
    assert os.waitpid(child, 0)[1] == 0
