import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry.arrays import softmax
from onnxferry_export import export, variants
from onnxferry_export.confidence import fit_temperature, unfamiliar_threshold
from onnxferry_export.evidence import gather
from onnxferry_export.gate import Baseline, Gate
from onnxferry_export.graph import tidy
from onnxferry_export.rewrites.refit_head import find_head
from onnxferry_train import load_checkpoint


def answers(classes):
    return 10 * np.eye(3, dtype=np.float32)[classes]


def objection(targets, changed, max_drop=0.5):
    """What the gate says of a file that gets the rows `changed` wrong, where fp32 is always right."""
    chosen = targets.copy()
    chosen[changed] = (chosen[changed] + 1) % 3
    return Gate(Baseline(answers(targets), 1), targets, ["a", "b", "rare"], max_drop).objection(answers(chosen))


def test_the_gate_allows_its_budget_and_no_more():
    targets = np.arange(2000) % 3
    assert objection(targets, np.arange(10)) is None
    assert "99.45% against fp32's 100.00%" in objection(targets, np.arange(11))
    assert objection(targets, np.arange(11), max_drop=1) is None


@pytest.mark.parametrize("rare", [20, 3])
def test_a_rare_class_cannot_vanish_inside_a_good_average(rare):
    targets = np.array([2] * rare + [0, 1] * 1000)
    assert "recall of 'rare' is 0.0% against fp32's 100.0%" in objection(targets, np.arange(rare), max_drop=2)


def test_with_few_images_the_probabilities_must_agree_too():
    for count, passes in ((999, False), (1000, True)):
        targets = np.arange(count) % 3
        gate = Gate(Baseline(answers(targets), 1), targets, ["a", "b", "c"])
        assert (gate.objection(answers(targets) / 10) is None) == passes


def test_many_changed_labels_do_not_pass_by_cancelling_out():
    targets, rows = np.arange(3000) % 3, np.arange(3000)
    original = answers(np.where(rows < 300, (targets + 1) % 3, targets))
    gate = Gate(Baseline(original, 1), targets, ["a", "b", "c"])
    few, many = (answers(np.where((rows >= n) & (rows < 300 + n), (targets + 1) % 3, targets)) for n in (30, 60))
    assert gate.objection(few) is None
    assert "changes 4.0% of fp32's labels" in gate.objection(many)


def test_calibration_search_and_gate_share_no_image(sample):
    evidence = gather(sample, sample.labels, Preprocessing((28, 28), 1), lambda *report: None)
    parts = [evidence.calibration, evidence.search, evidence.gate.in_memory, sample.test.images]
    assert all(len(part) for part in parts)
    assert len({image.tobytes() for part in parts for image in part}) == sum(map(len, parts))


def test_a_file_that_fails_is_left_out_with_both_figures(run, sample, tmp_path, monkeypatch):
    def spoiled(inputs):
        model = inputs.fp32.model.clone()
        head = find_head(model)
        head.rebuild(model, head.weight, head.bias + 5 * np.eye(10)[0])
        yield tidy(model), "a fault"

    monkeypatch.setattr(variants, "VARIANTS", {**variants.VARIANTS, "int8": spoiled})
    trained = load_checkpoint(run)
    result = export(
        trained.module, tmp_path, labels=sample.labels, preprocessing=trained.spec.preprocessing, data=sample
    )
    assert not (tmp_path / "model.int8.onnx").exists()
    assert "against fp32's" in result.left_out["int8"]
    assert any("model.int8.onnx is left out" in note for note in Classifier(tmp_path / "model.onnx").info.notes)


class Awkward(nn.Module):
    """A trained network behind a depthwise layer with a near-zero filter and a huge bias."""

    def __init__(self, trained):
        super().__init__()
        self.spread, self.depthwise, self.gather = (
            nn.Conv2d(1, 4, 1),
            nn.Conv2d(4, 4, 3, 1, 1, groups=4),
            nn.Conv2d(4, 1, 1),
        )
        self.trained = trained
        with torch.no_grad():
            for parameter in (*self.spread.parameters(), *self.depthwise.parameters(), *self.gather.parameters()):
                parameter.zero_()
            self.spread.weight += 1
            self.depthwise.weight[:, 0, 1, 1] = torch.tensor([1, 1e-9, 1e5, 1])
            self.depthwise.bias[1] = 1e3
            self.gather.weight[0, :, 0, 0] = torch.tensor([0.5, 0, 0.5e-5, 0])

    def forward(self, images):
        return self.trained(self.gather(self.depthwise(self.spread(images).relu()).relu()))


def test_extreme_ranges_end_within_the_budget_or_left_out(run, sample, tmp_path):
    trained = load_checkpoint(run)
    result = export(
        Awkward(trained.module), tmp_path, labels=sample.labels, preprocessing=trained.spec.preprocessing, data=sample
    )
    fp32 = result.files["fp32"].validation.accuracy
    assert fp32 > 0.8
    assert all(info.validation.accuracy >= fp32 - 0.005 for info in result.files.values())
    assert "int8" in result.files or "fp32's" in result.left_out["int8"]
    # ONNX's reference implementation does compute in fp16, as a GPU would.
    images = sample.test.images[:4]
    (half,) = ReferenceEvaluator(onnx.load(tmp_path / "model.fp16.onnx")).run(None, {"image": images})
    np.testing.assert_allclose(half, Classifier(tmp_path / "model.onnx").logits(images), atol=0.1)


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4)).astype(np.float32)
    targets = (random.random((5000, 1)) > softmax(logits).cumsum(axis=1)).sum(axis=1)
    assert fit_temperature(3 * logits, targets) == pytest.approx(3, rel=0.1)


def test_a_flawless_small_validation_set_does_not_claim_certainty():
    targets = np.arange(6) % 3
    assert 0.7 < softmax(answers(targets) / fit_temperature(answers(targets), targets)).max() < 0.9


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
