from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry_bench import evaluate
from onnxferry_export import export
from onnxferry_export.quantization import quantizer
from onnxferry_train import load_checkpoint


def test_int8_weights_cannot_saturate_without_vnni(model):
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model / "model.int8.onnx").graph.initializer]
    assert 60 < max(np.abs(array.astype(int)).max() for array in weights if array.dtype == np.int8) <= 64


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

    torch.manual_seed(0)
    options = {"labels": ["x", "y"], "preprocessing": Preprocessing((28, 28), 1), "max_drop": 50}
    few = replace(sample, train=sample.train.balanced(64), validation=sample.validation.balanced(20))
    assert "int8" in export(Mixer(), tmp_path / "a", data=few, **options).files
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("onnxferry_export.builders.is_mostly_token_layers", lambda model: False)
        patch.setattr(quantizer, "QUANTIZED_OPS", ("Conv", "Gemm"))
        assert "heavy layers" in export(Mixer(), tmp_path / "b", data=few, **options).left_out["int8"]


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
