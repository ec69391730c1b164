import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support import noise
from support.backends import open_talkative

from onnxferry.arrays import with_rows
from onnxferry.system import timing
from onnxferry_bench.backends.base import Runner
from onnxferry_bench.harness.worker import Child, Worker

IMAGES = noise(3, 2, 2, 1)


def child_of(runner):
    child = Child()
    child._runner, child._inputs, child._feeds = runner, partial(with_rows, IMAGES), {}
    child.warm_up(8)
    return child


def test_a_turn_times_warm_calls_on_a_whole_batch_that_was_prepared_beforehand(monkeypatch):
    now, sizes = [0], []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def prepare(pixels):
        now[0] += 1000
        return pixels

    def run(feed):
        sizes.append(len(feed))
        now[0] += 5 if len(sizes) <= 3 else 1

    assert child_of(Runner(run, prepare)).time(8, 30).durations == [1] * 30
    assert set(sizes) == {8}


@pytest.mark.parametrize("count", [1, 8, 11])
def test_a_backend_that_compiles_each_size_scores_every_image_once_at_a_size_that_it_has(count):
    def run(batch):
        assert len(batch) == 8
        return batch[:, 0, 0]

    child, batch = child_of(Runner(run, compiles_each_size=True)), noise(count, 2, 2, 1)
    child.time(8, 0)
    np.testing.assert_array_equal(child.scores(batch), batch[:, 0, 0])


def test_what_a_backend_prints_stays_out_of_its_replies():
    with Worker() as worker:
        worker.ask("open", pickle.dumps(open_talkative), partial(with_rows, IMAGES), 1)
        np.testing.assert_array_equal(worker.ask("scores", IMAGES), np.eye(10)[[0, 0, 0]])
