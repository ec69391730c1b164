import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry_bench import evaluate
from onnxferry_export import export
from onnxferry_export.builders import BUILDERS, Builder
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import clean_up
from onnxferry_export.provenance import Provenance
from onnxferry_export.quantization import quantizer
from onnxferry_export.quantization.refit_head import find_head
from onnxferry_export.verify.baseline import Baseline
from onnxferry_export.verify.confidence import fit_temperature, unfamiliar_threshold
from onnxferry_export.verify.gate import Gate
from onnxferry_export.verify.splits import make_splits
from onnxferry_train import load_checkpoint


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


def test_two_exports_write_the_same_int8_graph(run, model, sample, tmp_path):
    trained = load_checkpoint(run)
    result = export(
        trained.module, tmp_path, labels=sample.labels, preprocessing=trained.spec.preprocessing, data=sample
    )
    assert onnx.load(tmp_path / "model.int8.onnx").graph == onnx.load(model / "model.int8.onnx").graph
    assert result.files["int8"].tradeoff == Classifier(model, precision="int8").info.tradeoff


def test_a_file_whose_heavy_layers_stay_in_float_is_not_called_int8(sample, tmp_path):
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Conv2d(1, 8, 7, 7),
                nn.Flatten(2),
                nn.Linear(16, 512),
                nn.GELU(),
                nn.Linear(512, 4),
                nn.Flatten(),
                nn.Linear(32, 2),
            )

        def forward(self, images):
            return self.layers(images)

    options = {"labels": ["x", "y"], "preprocessing": Preprocessing((28, 28), 1), "max_drop": 50}
    few = replace(sample, train=sample.train.balanced(64), validation=sample.validation.balanced(20))
    assert "int8" in export(Mixer(), tmp_path / "a", data=few, **options).files
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantizer, "QUANTIZED_OPS", ("Conv", "Gemm"))
        assert "heavy layers" in export(Mixer(), tmp_path / "b", data=few, **options).left_out["int8"]


def test_calibration_search_and_gate_share_no_image(sample):
    splits = make_splits(
        sample, sample.labels, Preprocessing((28, 28), 1), Provenance().trained_on, lambda *report: None
    )
    parts = [splits.calibration, splits.search, splits.gate.in_memory, sample.test.images]
    assert all(len(part) for part in parts)
    assert len({image.tobytes() for part in parts for image in part}) == sum(map(len, parts))


def test_a_file_that_fails_is_left_out_with_both_figures(run, sample, tmp_path, monkeypatch):
    def spoiled(inputs):
        model = inputs.fp32.model.clone()
        head = find_head(model)
        head.rebuild(model, head.weight, head.bias + 5 * np.eye(10)[0])
        yield BuiltGraph(clean_up(model), "a fault")

    monkeypatch.setitem(BUILDERS, "int8", Builder(spoiled))
    trained = load_checkpoint(run)
    result = export(
        trained.module,
        tmp_path,
        labels=sample.labels,
        preprocessing=trained.spec.preprocessing,
        data=sample,
        checkpoint=run / "checkpoint.safetensors",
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
    accuracies = {
        kind: evaluate(Classifier(tmp_path, precision=kind), sample).accuracy
        for kind in ("fp32", "fp16", "int8")
        if kind in result.files
    }
    assert min(accuracies.values()) > accuracies["fp32"] - 0.01 > 0.8
    assert "int8" in result.files or "fp32's" in result.left_out["int8"]
    # ONNX's reference implementation does compute in fp16, as a GPU would.
    images = sample.test.images[:4]
    (half,) = ReferenceEvaluator(onnx.load(tmp_path / "model.fp16.onnx")).run(None, {"image": images})
    np.testing.assert_allclose(half, Classifier(tmp_path / "model.onnx").logits(images), atol=0.1)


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
