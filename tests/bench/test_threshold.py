import numpy as np
import pytest

from onnxferry_bench.threshold import _first_half, search


def calibrated(count, seed):
    """Confidence is uniform in 0.5..1, so the answers above `c` are right (1 + c) / 2 of the time."""
    random = np.random.default_rng(seed)
    confidence = random.uniform(0.5, 1, count).astype(np.float32)
    return confidence, random.random(count) < confidence, np.arange(count) % 2 == 0


def test_the_true_precision_reaches_the_target_and_lies_in_the_interval():
    found = [search(*calibrated(20_000, seed), 0.95).threshold for seed in range(100)]
    truth = [(1 + each.confidence) / 2 for each in found]
    assert np.mean(np.array(truth) >= 0.95) > 0.85
    assert np.mean([each.coverage for each in found]) > 0.14  # The best possible is 0.2.
    ranges = [each.precision_interval for each in found]
    assert np.mean([low <= true <= high for true, (low, high) in zip(truth, ranges, strict=True)]) > 0.88


def test_the_figures_come_from_the_other_images_alone():
    confidence, _, chooses = calibrated(2000, 0)
    result = search(confidence, chooses, chooses, 0.99)
    assert (result.threshold.precision, result.threshold.measured_on) == (0, 1000)
    assert "do not rely on it" in result.verdict


@pytest.mark.parametrize("target", [0.9, 0.99, 0.999])
def test_as_many_images_as_it_asks_for_are_enough(target):
    def perfect(count):
        return search(np.ones(count, np.float32), np.ones(count, bool), np.arange(count) % 2 == 0, target)

    needed = perfect(20).images_needed
    assert f"about {needed:,}" in perfect(20).verdict
    assert perfect(needed).threshold.coverage == 1
    assert perfect(int(0.85 * needed)).threshold is None


def test_answers_of_one_confidence_are_kept_or_dropped_together():
    result = search(np.ones(4000, np.float32), np.arange(4000) < 3000, np.arange(4000) % 2 == 0, 0.9)
    assert (result.threshold, result.images_needed) == (None, None)


def test_a_family_stays_on_one_side():
    families = np.arange(300) // 3
    is_first = _first_half(np.random.default_rng(0).permutation(300), families).reshape(100, 3)
    assert (is_first == is_first[:, :1]).all()
    assert is_first.sum() == 150
