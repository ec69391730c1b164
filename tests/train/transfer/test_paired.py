import numpy as np
import pytest

from onnxferry_train.transfer.paired import is_clearly_better, is_shown_as_accurate


def pair(count, lost, gained):
    right, reference = np.ones((2, count), bool)
    right[:lost], reference[lost : lost + gained] = False, False
    return right, reference


@pytest.mark.parametrize(
    ("count", "lost", "gained", "is_shown"),
    [
        (299, 0, 0, False),
        (300, 0, 0, True),
        (750, 2, 1, True),
        (750, 20, 20, False),
        (5000, 20, 20, True),
        (5000, 70, 10, False),
    ],
)
def test_as_accurate_needs_evidence_and_not_just_a_tie(count, lost, gained, is_shown):
    assert is_shown_as_accurate(*pair(count, lost, gained), np.arange(count) % 2) == is_shown


def test_a_rare_class_is_not_given_up_for_speed():
    assert not is_shown_as_accurate(*pair(5000, 10, 0), (np.arange(5000) >= 20).astype(int))


def test_a_model_that_is_two_points_worse_is_seldom_taken():
    random, targets = np.random.default_rng(0), np.arange(750) % 5
    draws = random.random((400, 750))
    assert np.mean([is_shown_as_accurate(each > 0.03, each < 0.99, targets) for each in draws]) < 0.02


@pytest.mark.parametrize(
    ("lost", "gained", "is_better"), [(0, 0, False), (0, 1, False), (0, 2, True), (8, 11, False), (2, 9, True)]
)
def test_better_means_more_than_chance(lost, gained, is_better):
    assert is_clearly_better(*pair(150, lost, gained)) == is_better
