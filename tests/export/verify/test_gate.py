import re
from dataclasses import replace

import numpy as np
import pytest

from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry_export.verify.baseline import Baseline
from onnxferry_export.verify.gate import Gate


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
