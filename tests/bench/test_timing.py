"""Disturbed timings, from made-up rounds and clocks."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from onnxferry import Classifier
from onnxferry.model.folder import read_model
from onnxferry.system.progress import silent
from onnxferry_bench import Comparison, Result, evaluate
from onnxferry_bench.backends.base import Runner
from onnxferry_bench.disturbance import Round
from onnxferry_bench.harness import cpu_wait
from onnxferry_bench.harness.cpu_wait import Counters, linux_stolen, linux_waits, wait_share
from onnxferry_bench.harness.rounds import RETRY_SECONDS, ROUNDS, run_rounds
from onnxferry_bench.harness.worker import Child
from onnxferry_bench.report import write_report
from onnxferry_bench.results import Timing
from onnxferry_cli.output.views import show_comparison

MODEL = Path(__file__).parents[1] / "formats/version-1/model"
MACHINE = {"cpu": "A CPU", "threads": 2, "versions": {"onnxruntime": "1"}}
TIME_OR_RATIO = r"\d ?(?:µs|ms|s|x|\N{MULTIPLICATION SIGN})(?![a-z])"


def turn(seconds, waited=0.0):
    return Round([seconds] * max(1, round(0.1 / seconds)), waited)


def result(name, rounds, **changes):
    ours = name.startswith("model")
    return replace(Result(name, "cpu", "fp32", ours, 50_000, 0.5, 0.01, [Timing.of(1, rounds)], 0.9, 1.0), **changes)


def comparison(pytorch):
    results = [
        result("PyTorch eager", pytorch, file_bytes=200_000),
        result("model.onnx", [turn(50e-6)] * 5),
        result("model.int8.onnx", [turn(100e-6)] * 5, default=True),
    ]
    return Comparison(results, (1,), 1000, [], MACHINE)


@pytest.fixture
def sound():
    # The median round is not the pooled median here, and two rounds are of no use.
    return comparison([turn(1e-3), turn(1.9e-3), turn(1.9e-3), turn(2.5e-3), turn(2.5e-3), *[turn(0.1, 0.5)] * 2])


@pytest.fixture
def failed():
    return comparison([turn(0.112, 0.5)] * 5)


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


@pytest.mark.parametrize(
    ("cpu", "waits", "stolen", "share"),
    [
        (2.0, {"main": 5, "pool": 5}, 0, 0),
        (1.5, {"main": 5, "pool": 5.5}, 0, 0.5),
        (1.0, {"main": 5.5, "pool": 5.5}, 0, 0.5),
        (1.0, {"main": 5, "new": 0.3}, 0, 0.3),
        (2.0, {"main": 5.4, "pool": 5.3, "new": 0.3}, 0, 0),
        (1.0, {}, 0.3, 0.3),
        (0.0, {}, 0, 0),
    ],
    ids=["idle", "one busy core", "all busy", "threads come and go", "own threads", "hypervisor", "no counters"],
)
def test_the_wait_share(cpu, waits, stolen, share):
    before = Counters(10, 7, {"main": 5, "pool": 5}, 3)
    assert wait_share(before, Counters(11, 7 + cpu, waits, 3 + stolen), cpus=2) == pytest.approx(share)


def test_linux_counters_are_read_and_may_be_missing(tmp_path):
    assert (linux_waits(tmp_path), linux_stolen(tmp_path)) == ({}, 0)
    for thread, text in (("7", "9 2000000000 1000\n"), ("8", "")):
        (tmp_path / "self/task" / thread).mkdir(parents=True)
        (tmp_path / "self/task" / thread / "schedstat").write_text(text)
    (tmp_path / "stat").write_text("cpu  1 2 3 4 5 6 7 300 0 0\ncpu0 0\ncpu1 0\nintr 5\n")
    assert (linux_waits(tmp_path), linux_stolen(tmp_path)) == ({"7": pytest.approx(1.95)}, 1.5)


@pytest.mark.parametrize(("oversubscribes", "share"), [(False, 0.5), (True, 0)])
def test_a_turn_carries_its_wait(monkeypatch, oversubscribes, share):
    readings = (Counters(second, 0, {"main": second / 2}) for second in range(4))
    monkeypatch.setattr(cpu_wait, "read_counters", lambda: next(readings))
    child = Child()
    child._runner, child._feeds = Runner(len, oversubscribes=oversubscribes), {1: [0]}
    assert child.time(1, 0).wait_share == share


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


def test_a_speed_up_is_the_ratio_of_the_p50s_within_its_range():
    slow = result("slow", [turn(seconds) for seconds in (1e-3, 1e-3, 4e-3, 4e-3, 4e-3)])
    fast = result("fast", [turn(seconds) for seconds in (2e-4, 2e-4, 1e-4, 1e-4, 1e-4)])
    assert fast.speed_over(slow, 1) == pytest.approx((10, 5, 40))


def test_a_failed_timing_has_no_speed_up(failed):
    with pytest.raises(ValueError, match="no speed-up"):
        failed.default.speed_over(failed.results[0], 1)


def test_json_marks_a_failure(sound, failed):
    good, bad = (json.loads(json.dumps(each.to_dict())) for each in (sound, failed))
    assert good["timing_failure"] is None
    assert "PyTorch eager on cpu at batch size 1" in bad["timing_failure"]
    assert [bool(each["timings"][0]["failure"]) for each in bad["results"]] == [True, False, False]


def test_the_terminals_headline_agrees_with_its_table(sound, capsys):
    show_comparison(sound)
    text = capsys.readouterr().out
    assert re.search(r"PyTorch eager on cpu +1.90 ms", text)
    assert re.search(r"model.int8.onnx on cpu +100.0 µs .* 19x \(10-25\)", text)
    assert "Our default, model.int8.onnx on cpu, is 19x (10-25) as fast" in text


def test_the_terminal_shows_no_time_after_a_failure(failed, capsys):
    show_comparison(failed)
    text = capsys.readouterr().out
    assert text.startswith("Timing failed")
    assert re.search(r"model.int8.onnx on cpu +50 kB +90.00%", text)
    assert not re.search(TIME_OR_RATIO, text)


def test_the_reports_card_is_the_default_and_agrees_with_its_speed_section(sound, failed, sample, tmp_path):
    with Classifier(MODEL, "cpu") as classifier:
        evaluation = evaluate(classifier, sample)

    def card_and_section(comparison):
        write_report(tmp_path / "report.html", read_model(MODEL), evaluation, comparison)
        page = (tmp_path / "report.html").read_text("utf-8")
        assert "4.0\N{MULTIPLICATION SIGN} smaller" in page
        parts = (re.search(part, page, re.S)[0] for part in ("Against PyTorch.*?</div>", "<h2>Speed.*?</section>"))
        return [" ".join(re.sub("<[^>]*>", " ", part).split()) for part in parts]

    card, section = card_and_section(sound)
    assert "19\N{MULTIPLICATION SIGN} as fast Range 10 to 25. model.int8.onnx on cpu, 100.0 µs an image" in card
    assert "model.int8.onnx cpu 100.0 µs 19\N{MULTIPLICATION SIGN}" in section
    for text in card_and_section(failed):
        assert "Timing failed" in text
        assert not re.search(TIME_OR_RATIO, text)
