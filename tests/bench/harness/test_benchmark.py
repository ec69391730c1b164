import os
import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from support import noise
from support.backends import open_constant
from support.timings import turn

from onnxferry import OnnxFerryError
from onnxferry.model.folder import read_model
from onnxferry.system.progress import silent
from onnxferry_bench import Comparison
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.backends.ours import open_ours
from onnxferry_bench.harness import benchmark
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.harness.worker import WorkerError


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
    assert comparison.fastest_peer(256).name == "accurate"


class MadeUpWorker(nullcontext):
    """Loads in 2 s, first answers in 1 s, takes 1 ms an image, and errs on as many images as its backend says."""

    def __enter__(self):
        return self

    def ask(self, method, argument, *others):
        if method == "open":
            self.mistakes = pickle.loads(argument)
            if self.mistakes is None:
                raise WorkerError("it would not open")
            return 2, 1
        if method == "warm_up":
            return 10**6
        return turn(argument / 1000) if method == "time" else np.eye(2)[(argument < self.mistakes).astype(int)]


@pytest.fixture
def benchmarked(monkeypatch):
    def run(*mistakes):
        monkeypatch.setattr(benchmark, "Worker", MadeUpWorker)
        backends = [Backend(f"errs on {count}", "cpu", "fp32", count) for count in mistakes]
        numbers = np.arange(1000)
        return run_benchmark(backends, numbers, [1, 8], np.split(numbers, 4), np.zeros(1000, int), silent)[0]

    return run


def test_each_backend_is_held_against_the_first_that_finished(benchmarked):
    results = benchmarked(None, 10, 15, 16, 0)
    assert [(each.accuracy, each.agreement, each.less_accurate) for each in results] == [
        (0.99, 1, False),
        (0.985, 0.995, False),
        (0.984, 0.994, True),
        (1, 0.99, False),
    ]


def test_each_time_lands_under_its_own_name(benchmarked):
    (result,) = benchmarked(0)
    assert (result.load_seconds, result.first_call_seconds) == (2, 1)
    assert [(timing.batch, timing.p50) for timing in result.timings] == [(1, 0.001), (8, 0.008)]


def test_if_every_backend_fails_the_error_says_why(benchmarked):
    with pytest.raises(OnnxFerryError, match=r"Nothing could be timed.*it would not open"):
        benchmarked(None)


def test_rivals_that_get_some_of_the_images_have_an_agreement_on_those_and_no_accuracy(model, sample):
    file, images, targets = read_model(model).files[0], sample.test.images, sample.test.targets
    opener = partial(open_ours, file, "cpu", 1)
    backends = [
        Backend("rival", "cpu", "fp32", opener),
        Backend("hasty", "cpu", "int8", open_constant),
        Backend("ours", "cpu", "fp32", opener, info=file.info),
    ]
    batches = np.split(images, [3, 5, 100])
    (rival, hasty, ours), _ = run_benchmark(backends, images, [1], batches, targets, silent, rival_stride=7)
    answers = opener().run(images).argmax(axis=1)
    assert (rival.accuracy, rival.predictions, hasty.less_accurate) == (None, None, True)
    assert hasty.agreement == pytest.approx(np.mean(answers[::7] == open_constant().run(images[:1]).argmax()))
    assert (ours.agreement, ours.accuracy) == (1, pytest.approx(np.mean(answers == targets)))
