from dataclasses import replace

import numpy as np
import pytest

from onnxferry import Preprocessing
from onnxferry.system.progress import silent
from onnxferry_export.verify.splits import make_splits


def split(data, labels=None, trained_on=0):
    """The weights have seen the first `trained_on` validation images."""
    flags = np.arange(len(data.validation)) < trained_on
    return make_splits(data, labels or data.labels, Preprocessing((28, 28), 1), lambda data: flags, silent)


def distinct(*parts):
    return {image.tobytes() for part in parts for image in part}


def resized(sample, validation, train=200):
    return replace(
        sample, train=sample.train.take(slice(train)), validation=sample.train.take(slice(train, train + validation))
    )


@pytest.mark.parametrize(("validation", "in_gate"), [(100, 100), (1200, 1000), (3000, 2000)])
def test_calibration_search_and_gate_share_no_image(sample, validation, in_gate):
    splits = split(resized(sample, validation))
    parts = [splits.calibration, splits.search, splits.gate.in_memory, sample.test.images]
    assert all(len(part) for part in parts)
    assert (len(distinct(*parts)), len(splits.gate)) == (sum(map(len, parts)), in_gate)


def test_every_image_that_is_used_is_recorded(sample):
    splits = split(resized(sample, 1200))
    assert distinct(splits.used["calibration"].images) == distinct(splits.calibration, splits.search)
    assert distinct(splits.used["validation"].images) == distinct(splits.gate.in_memory)


@pytest.mark.parametrize(("trained_on", "is_held_out", "first"), [(0, True, 0), (50, True, 50), (51, False, 0)])
def test_the_gate_leaves_out_images_that_were_trained_on_unless_most_were(sample, trained_on, is_held_out, first):
    data = resized(sample, 100)
    splits = split(data, trained_on=trained_on)
    assert splits.is_held_out == is_held_out
    assert distinct(splits.gate.in_memory) == distinct(data.validation.images[first:])


def test_targets_follow_the_models_order_of_labels_and_are_none_for_other_classes(sample):
    data = resized(sample, 100)
    np.testing.assert_array_equal(split(data, data.labels[::-1]).targets, 9 - split(data).targets)
    other = split(data, ["cat", "dog"])
    assert (other.targets, other.calibration_targets) == (None, None)


@pytest.mark.parametrize(("validation", "views"), [(20, 6), (300, 3), (1000, 0)])
def test_views_top_up_a_small_gate_and_are_always_the_same(sample, validation, views):
    splits = split(resized(sample, validation))
    first, again = ([batch for each in splits.rounds_of_views() for batch in each] for _ in range(2))
    assert sum(map(len, first)) == views * validation
    assert distinct(*first) == distinct(*again)


@pytest.mark.parametrize(("validation", "train"), [(0, 10), (10, 0)])
def test_an_empty_split_gives_nothing_to_gate_on(sample, validation, train):
    assert split(resized(sample, validation, train)) is None
