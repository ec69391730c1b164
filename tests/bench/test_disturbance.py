"""Disturbed timings, from made-up rounds."""

import pytest
from support.timings import turn

from onnxferry_bench.disturbance import Round
from onnxferry_bench.results import Timing


@pytest.mark.parametrize(
    ("rounds", "reason"),
    [
        ([turn(0.112, 0.5)] * 5, "5 of 5 rounds were disturbed; in the last, it waited for a CPU 50% of the time"),
        ([turn(1e-3)] * 2 + [turn(2e-3, 0.5)] * 3, "3 of 5 rounds"),
        ([turn(0.112)] * 4 + [Round([0.1, 2e-4, 0.1], 0)], "far longer than its fastest"),
        ([Round([1e-4] * 500 + [0.05], 0)] * 5, "stalled calls took 50%"),
    ],
    ids=["every round alike", "too few sound", "no counters, but one true call", "paused"],
)
def test_a_disturbed_timing_fails_and_says_why(rounds, reason):
    timing = Timing.of(1, rounds)
    assert reason in timing.failure
    assert timing.p50 > 0


@pytest.mark.parametrize(
    "rounds",
    [
        [turn(seconds, 0.15) for seconds in (1e-3, 2e-3, 1.4e-3, 2.2e-3, 1.1e-3)],
        [Round([1e-4] * 800 + [0.01, 0.01], 0.1)] * 5,
        [turn(3.0)] * 5,
        [turn(18e-3)] * 4 + [turn(3e-3)],
    ],
    ids=["drift", "hiccups", "slow", "page faults"],
)
def test_a_noisy_machine_keeps_every_round(rounds):
    timing = Timing.of(1, rounds)
    assert (timing.failure, len(timing.round_medians)) == (None, 5)


def test_disturbed_rounds_reach_no_figure():
    timing = Timing.of(1, [turn(1e-3), turn(0.1, 0.5), turn(1e-3), turn(0.1), turn(1e-3)])
    assert (timing.failure, timing.p99, timing.calls, timing.round_medians) == (None, 1e-3, 300, [1e-3] * 3)


@pytest.mark.parametrize(("waited", "fails"), [(0.19, False), (0.21, True)])
def test_a_round_may_wait_for_a_cpu_a_fifth_of_the_time(waited, fails):
    assert bool(Timing.of(1, [turn(1e-3, waited)] * 5).failure) == fails


def test_two_rounds_are_no_result_however_sound():
    assert Timing.of(1, [turn(1e-3)] * 2).failure == "only 2 rounds ran"
