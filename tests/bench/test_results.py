import json

import pytest
from support.timings import FAILED, SOUND, result, turn

from onnxferry_bench.disturbance import Round
from onnxferry_bench.results import Comparison, Timing


def test_a_speed_up_is_the_ratio_of_the_p50s_within_its_range():
    slow = result("slow", [turn(seconds) for seconds in (1e-3, 1e-3, 4e-3, 4e-3, 4e-3)])
    fast = result("fast", [turn(seconds) for seconds in (2e-4, 2e-4, 1e-4, 1e-4, 1e-4)])
    assert fast.speed_over(slow, 1) == pytest.approx((10, 5, 40))


def test_a_failed_timing_has_no_speed_up():
    with pytest.raises(ValueError, match="no speed-up"):
        FAILED.default.speed_over(FAILED.results[0], 1)
    with pytest.raises(ValueError, match="no speed-up"):
        FAILED.results[0].speed_over(FAILED.default, 1)


def test_json_marks_a_failure():
    good, bad = (json.loads(json.dumps(each.to_dict())) for each in (SOUND, FAILED))
    assert good["timing_failure"] is None
    assert "PyTorch eager on cpu at batch size 1" in bad["timing_failure"]
    assert [bool(each["timings"][0]["failure"]) for each in bad["results"]] == [True, False, False]


def test_percentiles_and_throughput_come_from_every_call():
    timing = Timing.of(8, [Round([(100 + step) / 1e5 for step in range(101)], 0)] * 3)
    assert (timing.p50, timing.p90, timing.p99) == pytest.approx((1.5e-3, 1.9e-3, 1.99e-3))
    assert (timing.images_per_second, timing.calls) == (pytest.approx(8 / 1.5e-3), 303)


def test_the_best_rival_is_the_fastest_accurate_one_at_that_batch_size_and_never_ours():
    def timed(name, one, many, **changes):
        timings = [Timing.of(1, [turn(one)] * 3), Timing.of(8, [turn(many)] * 3)]
        return result(name, [turn(one)], timings=timings, **changes)

    results = [
        timed("quick", 3, 9),
        timed("wide", 4, 5),
        timed("hasty", 2, 2, less_accurate=True),
        timed("model", 1, 1),
    ]
    comparison = Comparison(results, (1, 8), 1000, [], {})
    assert [comparison.fastest_peer(batch).name for batch in (1, 8)] == ["quick", "wide"]
    assert comparison.fastest_peer(1, also_less_accurate=True).name == "hasty"
