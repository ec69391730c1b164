import os

import numpy as np
import onnx
import pytest
import torch
from support import class_folders, cli, noise

from onnxferry import Classifier, OnnxFerryError
from onnxferry_export.sources import load_source
from onnxferry_export.sources.source_model import SourceOptions
from onnxferry_train.models.tutorials import FashionCnn, LeNet

DIGITS = SourceOptions("lenet", named_set="mnist")

IMAGES = noise(5, 28, 28, 1)


@pytest.mark.parametrize(
    ("name", "module", "labels", "mean", "std"),
    [("fashion-cnn", FashionCnn, "fashion-mnist", 0, 1), ("lenet", LeNet, "mnist", 0.1307, 0.3081)],
)
def test_a_tutorials_state_dict_exports(tmp_path, name, module, labels, mean, std):
    original = module(10).eval()
    torch.save(original.state_dict(), tmp_path / "weights.pth")
    assert (
        cli("export", tmp_path / "weights.pth", "--model", name, "--labels", labels, "--out", tmp_path / "m").exit_code
        == 0
    )
    classifier = Classifier(tmp_path / "m")
    expected = original((torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255 - mean) / std).detach()
    np.testing.assert_allclose(classifier.logits(IMAGES), expected, atol=1e-5)
    assert classifier.labels[9] == {"mnist": "9", "fashion-mnist": "Ankle boot"}[labels]
    assert classifier.preprocessing.style == "centred"
    gemms = [node for node in onnx.load(tmp_path / "m" / "model.onnx").graph.node if node.op_type == "Gemm"]
    assert len(gemms) == {"fashion-cnn": 1, "lenet": 2}[name]


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_wrapped_keys_load(tmp_path, prefix):
    weights = LeNet(10).state_dict()
    torch.save({"epoch": 3, "state_dict": {prefix + key: value for key, value in weights.items()}}, tmp_path / "w.pt")
    assert torch.equal(load_source(str(tmp_path / "w.pt"), DIGITS).module.fc2.bias, weights["fc2.bias"])


@pytest.mark.parametrize(
    ("change", "hints", "message"),
    [
        (lambda weights: weights.pop("fc1.bias"), DIGITS, "lacks 'fc1.bias'"),
        (lambda weights: weights.update(extra=torch.ones(1)), DIGITS, "has 'extra'"),
        (len, SourceOptions("lenet", ["a", "b"]), r"fc2.weight .* \[10, 500\].*needs \[2, 500\]"),
        (len, SourceOptions("lenet"), "never guessed: give --labels"),
        (len, SourceOptions(), "--model"),
    ],
)
def test_weights_that_do_not_fit_say_why(tmp_path, change, hints, message):
    weights = LeNet(10).state_dict()
    change(weights)
    torch.save(weights, tmp_path / "w.pt")
    with pytest.raises(OnnxFerryError, match=message):
        load_source(str(tmp_path / "w.pt"), hints)


def test_labels_are_not_taken_from_folder_names(tmp_path):
    torch.save(LeNet(2).state_dict(), tmp_path / "w.pt")
    result = cli(
        "export", tmp_path / "w.pt", "--model", "lenet", "--data", class_folders(tmp_path / "d", {"a": 5, "b": 5})
    )
    assert "never guessed" in result.stderr


def test_a_pickled_object_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"weights": Trap()}, tmp_path / "w.pt")
    with pytest.raises(OnnxFerryError, match="state_dict"):
        load_source(str(tmp_path / "w.pt"), DIGITS)
    assert not (tmp_path / "sprung").exists()
