import numpy as np
import pytest
import torch
from support import noise
from support.tiny_module import LABELS, PREPROCESSING, tiny
from torch import nn

from onnxferry import Classifier, OnnxFerryError
from onnxferry_export import export

IMAGES = noise(9, 10, 12, 3, seed=5)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, scores):
        return self.function(scores)


def in_pytorch(module):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (PREPROCESSING.mean, PREPROCESSING.std))
    with torch.no_grad():
        return module.eval()((torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255 - mean) / std)


def probabilities(model):
    return np.array([prediction.probabilities for prediction in Classifier(model).predict_many(IMAGES)])


def test_a_module_in_training_mode_exports_eval_behaviour_and_is_left_alone(tmp_path, capfd):
    module = tiny().train()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    out = tmp_path / "模型 é"
    export(module, out, labels=LABELS, preprocessing=PREPROCESSING)
    assert all(layer.training for layer in module.modules())
    assert all(torch.equal(before[name], tensor) for name, tensor in module.state_dict().items())
    classifier = Classifier(out)
    np.testing.assert_allclose(classifier.logits(IMAGES), in_pytorch(module), atol=1e-5)
    assert classifier.labels == LABELS
    assert classifier.predict(IMAGES[0]).unfamiliar is None
    assert [path.name for path in out.iterdir()] == ["model.onnx"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("outputs", "tail", "to_probabilities"),
    [
        (3, nn.Softmax(1), lambda scores: scores),
        (3, nn.LogSoftmax(1), torch.exp),
        (3, Apply(lambda x: x.exp() / x.exp().sum(1, keepdim=True)), lambda scores: scores),
        (3, Apply(lambda x: {"logits": x[..., None, None]}), lambda out: out["logits"].flatten(1).softmax(1)),
        (1, Apply(lambda x: x.squeeze(1)), lambda z: torch.stack([1 - z.sigmoid(), z.sigmoid()], 1)),
        (1, nn.Sigmoid(), lambda p: torch.cat([1 - p, p], 1)),
    ],
)
def test_each_kind_of_ending_gives_the_right_probabilities(tmp_path, outputs, tail, to_probabilities):
    module = tiny(outputs, tail)
    export(module, tmp_path, labels=LABELS[: max(2, outputs)], preprocessing=PREPROCESSING)
    np.testing.assert_allclose(probabilities(tmp_path), to_probabilities(in_pytorch(module)), atol=1e-5)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (tiny(4), "4 outputs, but there are 3 labels"),
        (tiny(1), "1 output, but there are 3 labels"),
        (tiny(3, Apply(lambda x: (x, x))), "returns a tuple"),
        (nn.Conv2d(3, 3, 1), r"not \[images, classes\]"),
        (nn.Conv2d(1, 3, 1), "Check the size and channels"),
        (tiny(3, Apply(lambda x: x * torch.nan)), "NaN"),
        (tiny(3, Apply(lambda x: x - x.mean(0))), "differ from the original's"),
        (tiny(3, Apply(lambda x: x + torch.rand_like(x))), "differ from the original's"),
        (tiny(3, Apply(lambda x: x if x.sum() > 0 else -x)), r"test_capture\.py, line \d+.*control flow"),
        (tiny(3, Apply(torch.digamma)), "operator .*digamma"),
    ],
)
def test_a_module_that_cannot_be_exported_faithfully_leaves_nothing(tmp_path, module, message):
    with pytest.raises(OnnxFerryError, match=message):
        export(module, tmp_path / "model", labels=LABELS, preprocessing=PREPROCESSING)
    assert list(tmp_path.iterdir()) == []
