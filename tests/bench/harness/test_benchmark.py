import os
from functools import partial

from support import noise
from support.backends import open_constant

from onnxferry.model.folder import read_model
from onnxferry_bench import Comparison
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.backends.ours import open_ours
from onnxferry_bench.harness.benchmark import run_benchmark


def test_a_backend_that_dies_is_named_and_the_rest_go_on(model):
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
