import json

import pytest
from support import cli
from support.accelerators import CUDA, DML, FP32

from onnxferry import Classifier, OnnxFerryError
from onnxferry_bench import compare, evaluate
from onnxferry_train import load_checkpoint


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


def test_compare_measures_each_backend_through_its_own_code(run, model, sample):
    comparison = compare(load_checkpoint(run).module, model, data=sample, provider="cpu", batch_sizes=[1, 8])
    results = {result.name: result for result in comparison.results if result.device == "cpu"}
    assert list(results) == ["PyTorch eager", "ONNX Runtime, stock", "model.onnx", "model.int8.onnx"]
    for name in ("model.onnx", "model.int8.onnx"):
        assert results[name].accuracy == evaluate(Classifier(model / name), sample).accuracy
        assert results[name].file_bytes == (model / name).stat().st_size
    assert results["model.onnx"].agreement == results["ONNX Runtime, stock"].agreement == 1
    for result in results.values():
        assert [timing.batch for timing in result.timings] == [1, 8]
        assert all(0 < timing.p50 <= timing.p90 <= timing.p99 for timing in result.timings)


def test_another_model_is_not_compared(run, model):
    module = load_checkpoint(run).module
    module.head.reset_parameters()
    with pytest.raises(OnnxFerryError, match="not the one that was exported"):
        compare(module, model)
