import numpy as np
import pytest

from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry_export.verify.confidence import fit_temperature, unfamiliar_threshold


def answers(classes):
    return 10 * np.eye(3, dtype=np.float32)[classes]


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4)).astype(np.float32)
    targets = (random.random((5000, 1)) > SINGLE_LABEL.probabilities(logits).cumsum(axis=1)).sum(axis=1)
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.1)


def test_a_flawless_small_validation_set_does_not_claim_certainty():
    targets = np.arange(6) % 3
    assert 0.7 < SINGLE_LABEL.probabilities(answers(targets) / fit_temperature(answers(targets), targets)).max() < 0.9


@pytest.mark.parametrize("count", [5, 30, 2000])
def test_the_unfamiliar_threshold_flags_about_one_familiar_image_in_a_hundred(count):
    random = np.random.default_rng(0)
    thresholds = [unfamiliar_threshold(random.normal(size=(count, 1))) for _ in range(200)]
    assert 0.003 < np.mean(random.normal(size=(5000, 1)) < thresholds) < 0.02


def test_confidence_is_calibrated_on_unseen_images(classifier, sample):
    predictions = list(classifier.predict_many(sample.test.images))
    accuracy = np.mean(
        [each.label == sample.labels[target] for each, target in zip(predictions, sample.test.targets, strict=True)]
    )
    assert np.mean([each.confidence for each in predictions]) == pytest.approx(accuracy, abs=0.03)
