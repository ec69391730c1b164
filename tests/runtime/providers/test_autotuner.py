"""The choice between a thread pool and a lone thread, on a made-up clock."""

from types import SimpleNamespace

import pytest

from onnxferry.providers.engines import autotuner


@pytest.fixture
def calls(monkeypatch):
    """Makes calls as the CPU engine does, given what each way now costs, and lists which way ran each."""
    now, costs = [0.0], {}
    monkeypatch.setattr(autotuner, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def way(name):
        def run(inputs):
            now[0] += costs[name]
            return name

        return run

    tuner = autotuner.ThreadAutotuner(way("pool"), lambda: way("lone"))

    def call():
        tuner.calls_left -= 1
        return tuner.current(()) if tuner.calls_left > 0 else tuner.timed(())

    def make(count, **seconds):
        costs.update(seconds)
        return [call() for _ in range(count)]

    return make


@pytest.mark.parametrize(("lone", "faster"), [(90e-6, "lone"), (110e-6, "pool")])
def test_the_faster_way_is_kept(calls, lone, faster):
    assert set(calls(1000, pool=100e-6, lone=lone)[500:]) == {faster}


def test_the_choice_follows_a_change_in_the_machine(calls):
    assert calls(1000, pool=100e-6, lone=50e-6)[-1] == "lone"
    assert calls(6000, pool=20e-6)[-1] == "pool"


def test_a_large_model_stays_on_the_pool_without_a_second_session(calls):
    assert set(calls(6000, pool=0.01, lone=0.001)) == {"pool"}
