import pytest
from support.timings import turn

from onnxferry.system.progress import silent
from onnxferry_bench.harness.rounds import RETRY_SECONDS, ROUNDS, run_rounds
from onnxferry_bench.results import Timing


def play(busy_until, dies=None):
    """Each key's timing, and the seconds taken, when "a" is disturbed until `busy_until`."""
    now = 0.0

    def take_turn(key):
        nonlocal now
        now += 0.125
        return None if key == dies else turn(0.1, 0.5) if key == "a" and now < busy_until else turn(1e-3)

    rounds = run_rounds("ab", take_turn, silent, lambda: now)
    return {key: Timing.of(1, each) for key, each in rounds.items()}, now


@pytest.mark.parametrize("busy_until", [0, 0.5])
def test_enough_sound_rounds_take_no_extra_time(busy_until):
    timings, seconds = play(busy_until)
    assert (timings["a"].failure, seconds) == (None, 2 * ROUNDS * 0.125)


def test_retries_outlast_a_burst():
    timings, seconds = play(busy_until=4)
    assert (timings["a"].failure, timings["a"].p50, len(timings["b"].round_medians)) == (None, 1e-3, ROUNDS)
    assert seconds < 4.5


def test_retries_end_under_steady_load():
    timings, seconds = play(busy_until=1e9)
    assert timings["a"].failure
    assert seconds == 2 * ROUNDS * 0.125 + RETRY_SECONDS


def test_a_dead_backend_is_not_retried():
    timings, seconds = play(0, dies="a")
    assert (list(timings), seconds) == (["b"], (ROUNDS + 1) * 0.125)


def test_backends_take_turns_so_that_a_drift_hits_all_alike():
    order = []
    run_rounds("abc", lambda key: order.append(key) or turn(1e-3), silent, lambda: 0)
    assert "".join(order) == "abc" * ROUNDS
