import os
from functools import partial

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import noise, save
from support.backends import open_constant

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.folder import read_model
from onnxferry_bench import Comparison, compare, evaluate
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.backends.ours import open_ours
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_train import load_checkpoint


def test_the_metrics_match_scikit_learns(classifier, sample):
    evaluation = evaluate(classifier, sample)
    truth, chosen = sample.test.targets, classifier.logits(sample.test.images).argmax(axis=1)
    assert (evaluation.count, evaluation.accuracy) == (1000, metrics.accuracy_score(truth, chosen))
    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, chosen)
    np.testing.assert_allclose(
        [(score.precision, score.recall) for score in evaluation.classes], np.c_[precision, recall]
    )
    assert evaluation.worst_class.label == sample.labels[recall.argmin()]
    wilson = stats.binomtest(int((truth == chosen).sum()), 1000).proportion_ci(method="wilson")
    assert evaluation.interval == pytest.approx(tuple(wilson), abs=1e-4)


def test_classes_match_by_name_and_an_extra_one_is_named(classifier, sample, tmp_path):
    for folder, target, count in (("Trouser", 1, 30), ("t-shirt_top", 0, 10), ("Bag", 5, 1), ("Hat", 8, 4)):
        for number, image in enumerate(sample.test.images[sample.test.targets == target][:count]):
            save(tmp_path / folder / f"{number}.png", image[..., 0])
    evaluation = evaluate(classifier, tmp_path)
    assert (evaluation.count, evaluation.split, evaluation.unknown_classes) == (41, "all", ["Hat"])
    assert (evaluation.worst_class.label, evaluation.worst_class.recall) == ("Bag", 0)
    assert evaluation.balanced_accuracy < 0.67 < 0.85 < evaluation.accuracy


def test_compare_measures_each_contender_through_its_own_code(run, model, sample):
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


def test_a_contender_that_dies_is_named_and_the_rest_go_on(model):
    ours = Backend("ours", "cpu", "fp32", partial(open_ours, read_model(model).files[0], "cpu", 1))
    dying = Backend("doomed", "cpu", "fp32", partial(os._exit, 3))
    results, dropped = run_benchmark([dying, ours], noise(1, 28, 28, 1), [1], (), None, lambda *report: None)
    assert [result.name for result in results] == ["ours"]
    assert dropped == ["doomed on cpu: its process died (status 3)."]


def test_a_less_accurate_peer_is_marked_and_never_named_the_best(model, sample):
    accurate = Backend("accurate", "cpu", "fp32", partial(open_ours, read_model(model).files[0], "cpu", 1))
    hasty = Backend("hasty", "cpu", "int8", open_constant)
    images, targets = sample.test.images, sample.test.targets
    results, _ = run_benchmark([accurate, hasty], images, [256], [images], targets, lambda *report: None)
    comparison = Comparison(results, (256,), len(targets), [], {})
    assert [result.less_accurate for result in results] == [False, True]
    assert (comparison.fastest_peer(256).name, comparison.fastest_peer(256, True).name) == ("accurate", "hasty")
