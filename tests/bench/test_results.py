import json

import pytest
from support.timings import FAILED, SOUND, result, turn


def test_a_speed_up_is_the_ratio_of_the_p50s_within_its_range():
    slow = result("slow", [turn(seconds) for seconds in (1e-3, 1e-3, 4e-3, 4e-3, 4e-3)])
    fast = result("fast", [turn(seconds) for seconds in (2e-4, 2e-4, 1e-4, 1e-4, 1e-4)])
    assert fast.speed_over(slow, 1) == pytest.approx((10, 5, 40))


def test_a_failed_timing_has_no_speed_up():
    with pytest.raises(ValueError, match="no speed-up"):
        FAILED.default.speed_over(FAILED.results[0], 1)


def test_json_marks_a_failure():
    good, bad = (json.loads(json.dumps(each.to_dict())) for each in (SOUND, FAILED))
    assert good["timing_failure"] is None
    assert "PyTorch eager on cpu at batch size 1" in bad["timing_failure"]
    assert [bool(each["timings"][0]["failure"]) for each in bad["results"]] == [True, False, False]
