import re
from dataclasses import replace

import numpy as np
import pytest

from onnxferry.model.metadata import Measurement
from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry_export.verify.baseline import Baseline
from onnxferry_export.verify.gate import AccuracyGate, Estimate, Gate


def answers(classes):
    return 10 * np.eye(3, dtype=np.float32)[classes]


def failure_reason(targets, changed, max_drop=0.5):
    """What the gate says of a file that gets the rows `changed` wrong, where fp32 is always right."""
    chosen = targets.copy()
    chosen[changed] = (chosen[changed] + 1) % 3
    return Gate(Baseline(answers(targets), 1), len(targets), targets, ["a", "b", "rare"], max_drop).failure_reason(
        answers(chosen)
    )


def test_the_gate_allows_its_budget_and_no_more():
    targets = np.arange(2000) % 3
    assert failure_reason(targets, np.arange(10)) is None
    assert "99.45% against fp32's 100.00%" in failure_reason(targets, np.arange(11))
    assert failure_reason(targets, np.arange(11), max_drop=1) is None


@pytest.mark.parametrize("rare", [20, 3])
def test_a_rare_class_cannot_vanish_inside_a_good_average(rare):
    targets = np.array([2] * rare + [0, 1] * 1000)
    assert "recall of 'rare' is 0.0% against fp32's 100.0%" in failure_reason(targets, np.arange(rare), max_drop=2)


def test_with_few_images_the_probabilities_must_agree_too():
    for count, passes in ((999, False), (1000, True)):
        targets = np.arange(count) % 3
        gate = Gate(Baseline(answers(targets), 1), count, targets, ["a", "b", "c"])
        assert (gate.failure_reason(answers(targets) / 10) is None) == passes


def test_many_changed_labels_do_not_pass_by_cancelling_out():
    targets, rows = np.arange(3000) % 3, np.arange(3000)
    original = answers(np.where(rows < 300, (targets + 1) % 3, targets))
    gate = Gate(Baseline(original, 1), 3000, targets, ["a", "b", "c"])
    few, many = (answers(np.where((rows >= n) & (rows < 300 + n), (targets + 1) % 3, targets)) for n in (30, 60))
    assert gate.failure_reason(few) is None
    assert "changes 4.0% of fp32's labels" in gate.failure_reason(many)


def simulated(seed, images, spoil, views=6):
    """A calibrated model of five classes that is about 88% right, and the gate's verdicts on a spoiled copy."""
    random = np.random.default_rng(seed)
    subjects = random.normal(0, 7, (images, 5))
    logits = np.concatenate([subjects + random.normal(0, 1.5, subjects.shape) for _ in range(1 + views)]).astype("f4")
    targets = (
        (random.random((images, 1)) > SINGLE_LABEL.probabilities(logits[:images]).cumsum(axis=1))
        .sum(axis=1)
        .clip(max=4)
    )
    gate, spoiled = Gate(Baseline(logits, 1), images, targets, list("abcde")), spoil(logits, random).astype("f4")
    return gate, spoiled


def with_noise(size):
    return lambda logits, random: logits + random.normal(0, size, logits.shape)


def with_blunders(logits, random):
    return np.where(random.random((len(logits), 1)) < 0.02, np.roll(logits, 1, axis=1), logits)


def with_bias(logits, random):
    return logits + 1.3 * np.eye(5)[0]


@pytest.mark.parametrize(
    ("spoil", "true_loss", "pass_rate"),
    [
        (with_noise(0.1), (0, 0.1), (0.98, 1)),
        (with_noise(0.2), (0.05, 0.25), (0.9, 1)),
        (with_noise(0.55), (0.8, 1.3), (0, 0.02)),
        (with_blunders, (1, 2), (0, 0.02)),
        (with_bias, (0.8, 1.5), (0, 0.02)),
    ],
    ids=["faint noise", "noise", "strong noise", "blunders", "bias"],
)
def test_with_150_images_a_good_file_passes_and_a_bad_one_fails(spoil, true_loss, pass_rate):
    ample, logits = simulated(0, 200_000, spoil, views=0)
    loss = 100 * (ample.measure(ample.baseline.logits).accuracy - ample.measure(logits).accuracy)
    assert true_loss[0] - 0.03 < loss < true_loss[1]
    passes = [
        gate.failure_reason(logits) is None for gate, logits in (simulated(seed, 150, spoil) for seed in range(100))
    ]
    assert pass_rate[0] <= np.mean(passes) <= pass_rate[1]


def test_the_estimate_of_changed_labels_is_near_the_truth_and_decides_what_is_default():
    for size, is_default in ((0.08, True), (0.3, False)):
        ample, logits = simulated(0, 100_000, with_noise(size), views=0)
        truth, (gate, logits) = ample.baseline.changes(logits).mean(), simulated(1, 150, with_noise(size))
        assert float(re.search(r"changes ([\d.]+)%", gate.summary(logits))[1]) / 100 == pytest.approx(truth, rel=0.35)
        assert (truth < 0.01, gate.reason_not_default(logits) is None) == (is_default, is_default)


def test_a_few_images_or_seen_ones_make_no_file_the_default():
    few, logits = simulated(0, 40, with_noise(0))
    assert (few.failure_reason(logits), "too few" in few.reason_not_default(logits)) == (None, True)
    gate, logits = simulated(0, 150, with_noise(0))
    assert (
        gate.reason_not_default(logits),
        "trained on" in replace(gate, is_held_out=False).reason_not_default(logits),
    ) == (None, True)


@pytest.mark.parametrize(("size", "passes"), [(0.1, True), (0.8, False)])
def test_without_labels_the_loss_is_estimated(size, passes):
    gate, logits = simulated(0, 2000, with_noise(size), views=0)
    assert (replace(gate, targets=None).failure_reason(logits) is None) == passes
    blunders = np.where(np.arange(2000)[:, None] < 30, -gate.baseline.logits, gate.baseline.logits)
    assert "loses 1." in replace(gate, targets=None).failure_reason(blunders)


def judged(targets, was_wrong=(), is_wrong=(), max_drop=0.5, is_held_out=True):
    """A gate whose fp32 errs on the rows `was_wrong`, and the logits of a file that errs on `is_wrong`."""
    before, after = (answers((targets + np.isin(np.arange(len(targets)), rows)) % 3) for rows in (was_wrong, is_wrong))
    return Gate(Baseline(before, 1), len(targets), targets, ["a", "b", "rare"], max_drop, is_held_out), after


def reason(*arguments, **options):
    gate, logits = judged(*arguments, **options)
    return gate.failure_reason(logits)


def test_a_class_may_not_lose_more_than_chance_explains():
    targets = np.array([2] * 100 + [0, 1] * 2000)
    # With three classes, the limit is 0.05 / 3, which lies between 2 ** -5 and 2 ** -6.
    assert reason(targets, is_wrong=range(5)) is None
    assert "recall of 'rare' is 94.0% against fp32's 100.0%" in reason(targets, is_wrong=range(6))
    assert reason(targets, was_wrong=range(6, 10), is_wrong=range(6)) is None


def test_one_image_does_not_show_that_a_class_has_vanished():
    assert reason(np.array([2] + [0, 1] * 1000), is_wrong=[0]) is None


def test_mended_answers_count_against_spoiled_ones():
    targets = np.arange(2000) % 3
    assert reason(targets, was_wrong=range(100, 105), is_wrong=range(15)) is None
    assert "99.20% against fp32's 99.80%" in reason(targets, was_wrong=range(100, 104), is_wrong=range(16))


def test_on_few_images_a_count_of_mistakes_fails_a_file_only_beyond_chance():
    targets = np.arange(300) % 3
    assert "its accuracy" not in reason(targets, is_wrong=range(4))
    assert "its accuracy is 98.33%" in reason(targets, is_wrong=range(5))


def test_no_accuracy_is_quoted_from_images_that_may_have_been_trained_on():
    gate, logits = judged(np.arange(2000) % 3, is_wrong=range(20), is_held_out=False)
    assert gate.failure_reason(logits).startswith("it adds 20 mistakes to fp32's on 2,000 images")
    assert gate.measure(logits) == Measurement(2000, None, 0.99)
    assert replace(gate, is_held_out=True).measure(logits) == Measurement(2000, 0.99, 0.99)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_score_that_is_not_finite_fails_a_file(value):
    gate, logits = judged(np.arange(2000) % 3)
    logits[0, 1] = value
    assert gate.failure_reason(logits) == "it returns NaN or infinity"


@pytest.mark.parametrize(("max_drop", "allowed"), [(0, 0.03), (0.5, 0.03), (2, 0.12)])
def test_a_larger_drop_allows_more_variation_and_a_smaller_one_no_less(max_drop, allowed):
    assert judged(np.arange(9) % 3, max_drop=max_drop)[0].allowed_variation == pytest.approx(allowed)


def test_an_estimated_loss_must_be_within_the_limit_at_the_top_of_its_interval():
    gate, logits = judged(np.arange(1000) % 3, is_wrong=range(4))
    assert "loses 0.40 points (0.07 to 0.73)" in replace(gate, targets=None).failure_reason(logits)


def test_views_that_repeat_their_images_do_not_narrow_the_interval():
    values = np.random.default_rng(0).random(50)
    assert Estimate.of(np.tile(values, 7), 50) == pytest.approx(Estimate.of(values, 50))


def test_only_a_file_that_is_far_off_fails_before_its_views_are_run():
    gate, near = judged(np.arange(300) % 3, is_wrong=range(12))
    _, far = judged(np.arange(300) % 3, is_wrong=range(15))
    assert (gate.is_decided(near), gate.is_decided(far)) == (False, True)
    assert "its accuracy is 95.00%" in gate.failure_reason(far)


def verdicts(gate, logits):
    failed = gate.failure_reason(logits) is not None
    return failed, failed or gate.reason_not_default(logits) is None


@pytest.mark.parametrize(
    ("spoil", "most_views"),
    [
        (with_noise(0.03), 2.5),
        *((with_noise(size), 6) for size in (0.1, 0.15, 0.2, 0.3, 0.4)),
        (lambda logits, random: with_blunders(with_noise(0.03)(logits, random), random), 6),
    ],
)
def test_stopping_the_views_early_gives_the_verdicts_of_them_all(spoil, most_views):
    used, differing = [], 0
    for whole, logits in (simulated(seed, 150, spoil) for seed in range(40)):
        first, *rounds = np.split(whole.baseline.logits, 7)
        gate = replace(whole, baseline=Baseline(first, 1))
        while rounds and not gate.is_decided(logits[: len(gate.baseline.logits)]):
            gate = gate.with_views(rounds.pop(0))
        used.append(6 - len(rounds))
        differing += verdicts(gate, logits[: len(gate.baseline.logits)]) != verdicts(whole, logits)
    assert differing <= 1
    assert 2 <= np.mean(used) <= most_views


@pytest.mark.parametrize("is_held_out", [True, False])
def test_a_file_that_passes_on_a_thousand_images_may_be_the_default(is_held_out):
    gate, logits = judged(np.arange(1000) % 3, range(12), range(12, 24), is_held_out=is_held_out)
    assert (gate.failure_reason(logits), gate.reason_not_default(logits)) == (None, None)


@pytest.mark.parametrize(("confidence", "allowed"), [(0.99, "1.0%"), (0.88, "1.5%"), (0.6, "2.0%")])
def test_on_few_images_a_less_accurate_model_may_change_more_labels_by_default(confidence, allowed):
    logits = np.log(np.tile(np.float32([confidence, 1 - confidence]), (200, 1)))
    assert f"{allowed} are allowed" in Gate(Baseline(logits, 1), 200, None, "ab").reason_not_default(-logits)


@pytest.mark.parametrize(("lost", "gained", "passes"), [(4, 0, True), (6, 0, False), (14, 12, True)])
def test_a_file_that_was_trained_for_its_format_owes_only_accuracy(lost, gained, passes):
    targets, rows = np.arange(150) % 3, np.arange(150)
    fp32, trained = (answers((targets + is_wrong) % 3) for is_wrong in (rows >= 150 - gained, rows < lost))
    gate = Gate(Baseline(fp32, 1), 150, targets, ["a", "b", "c"])
    assert gate.failure_reason(trained) is not None
    assert (AccuracyGate.like(gate).failure_reason(trained) is None) == passes


def test_an_interval_is_rounded_outwards():
    assert Estimate(0.0012, 0.0008, 0.0013).interval(".1%", 0.001) == "0.0% to 0.2%"
    assert Estimate(0, 0, 0).interval(".2f", 0.01) == "0.00 to 0.01"
