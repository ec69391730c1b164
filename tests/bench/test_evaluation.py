import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from support import save

from onnxferry_bench import evaluate


def test_the_metrics_match_scikit_learns(classifier, sample):
    evaluation = evaluate(classifier, sample)
    truth, chosen = sample.test.targets, classifier.logits(sample.test.images).argmax(axis=1)
    assert (evaluation.count, evaluation.accuracy) == (1000, metrics.accuracy_score(truth, chosen))
    precision, recall, _, _ = metrics.precision_recall_fscore_support(truth, chosen)
    np.testing.assert_allclose(
        [(score.precision, score.recall) for score in evaluation.classes], np.c_[precision, recall]
    )
    assert evaluation.worst_class.label == sample.labels[recall.argmin()]
    wilson = stats.binomtest(int((truth == chosen).sum()), 1000).proportion_ci(method="wilson")
    assert evaluation.interval == pytest.approx(tuple(wilson), abs=1e-4)


def test_classes_match_by_name_and_an_extra_one_is_named(classifier, sample, tmp_path):
    for folder, target, count in (("Trouser", 1, 30), ("t-shirt_top", 0, 10), ("Bag", 5, 1), ("Hat", 8, 4)):
        for number, image in enumerate(sample.test.images[sample.test.targets == target][:count]):
            save(tmp_path / folder / f"{number}.png", image[..., 0])
    evaluation = evaluate(classifier, tmp_path)
    assert (evaluation.count, evaluation.split, evaluation.unknown_classes) == (41, "all", ["Hat"])
    assert (evaluation.worst_class.label, evaluation.worst_class.recall) == ("Bag", 0)
    assert evaluation.balanced_accuracy < 0.67 < 0.85 < evaluation.accuracy
