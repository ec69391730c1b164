import json
import os

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from support import class_folders, cli, noise

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry_export.sources import load_source
from onnxferry_export.sources.source_model import SourceOptions
from onnxferry_train.models.tutorials import FashionCnn, LeNet

DIGITS = SourceOptions("lenet", named_set="mnist")
IMAGES = noise(5, 28, 28, 1)


def test_the_tutorial_models_keep_their_layer_names():
    def shapes(module):
        return {
            name.removesuffix(".weight"): list(p.shape) for name, p in module.named_parameters() if "weight" in name
        }

    assert shapes(LeNet(10)) == {"conv1": [20, 1, 5, 5], "conv2": [50, 20, 5, 5], "fc1": [500, 800], "fc2": [10, 500]}
    assert shapes(FashionCnn(10)) == {
        "layer1.0": [32, 1, 3, 3],
        "layer1.1": [32],
        "layer2.0": [64, 32, 3, 3],
        "layer2.1": [64],
        "fc1": [600, 2304],
        "fc2": [120, 600],
        "fc3": [10, 120],
    }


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


def test_a_factory_exports_and_benchmarks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nowhere")
    (tmp_path / "my_nets.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n    def forward(self, x):\n        return super().forward(x.flatten(1))\n"
        "def build():\n    return Net(784, 2)\n"
    )
    weights = torch.nn.Linear(784, 2)
    torch.save(weights.state_dict(), "w.pt")
    source = ["my_nets:build", "--weights", "w.pt"]
    assert "--size, --mean, --std" in cli("export", *source, "--labels", "a,b").stderr
    framing = ["--size", 28, "--channels", 1, "--mean", 0, "--std", 1]
    assert cli("export", *source, "--labels", "a,b", *framing, "--out", "m").exit_code == 0
    np.testing.assert_allclose(
        Classifier("m").logits(IMAGES), weights(torch.tensor(IMAGES).flatten(1) / 255).detach(), atol=1e-5
    )
    report = json.loads(cli("bench", "m", "--source", *source, "--batch", 1, "--json").stdout)
    assert report["results"][0]["name"] == "PyTorch eager"


KERNEL = np.random.default_rng(0).normal(0, 0.02, (4, 3, 8, 6)).astype(np.float32)


def plain_onnx(path, channels_last, batch, probabilities, opset, dtype=np.float32):
    steps = [
        helper.make_node("Cast", ["input"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["planes", "kernel"], ["maps"]),
        helper.make_node("Reshape", ["maps", "flat"], ["scores"]),
        helper.make_node("Softmax" if probabilities else "Identity", ["scores"], ["output"]),
    ]
    flat = np.array([batch, -1] if batch else [-1, 4])
    shape = [batch or "N", *([8, 6, 3] if channels_last else [3, 8, 6])]
    graph = helper.make_graph(
        steps,
        "plain",
        [helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, [batch or "N", 4])],
        [numpy_helper.from_array(KERNEL, "kernel"), numpy_helper.from_array(flat, "flat")],
    )
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


@pytest.mark.parametrize(
    "form", [(False, None, False, 20), (True, 1, True, 11), (False, 4, True, 22), (True, 1, False, 13, np.uint8)]
)
def test_a_plain_onnx_classifier_becomes_a_model_folder(tmp_path, form):
    source = plain_onnx(tmp_path / "plain.onnx", *form)
    assert (
        cli("export", source, "--labels", "a,b,c,d", "--mean", 0.5, "--std", 0.25, "--out", tmp_path / "m").exit_code
        == 0
    )
    images = noise(7, 8, 6, 3)
    inputs = images if np.uint8 in form else (images / 255 - 0.5) / 0.25
    expected = SINGLE_LABEL.probabilities(np.einsum("nhwc,ochw->no", inputs, KERNEL))
    np.testing.assert_allclose(
        SINGLE_LABEL.probabilities(Classifier(tmp_path / "m").logits(images)), expected, atol=1e-4
    )


def test_a_plain_onnx_classifier_is_timed_as_it_is_and_nothing_is_guessed(tmp_path):
    source = plain_onnx(tmp_path / "plain.onnx", True, 4, True, 13)
    (result,) = json.loads(cli("bench", source, "--provider", "cpu", "--json").stdout)["results"]
    assert ([timing["batch"] for timing in result["timings"]], result["accuracy"]) == ([4], None)
    assert "give --labels" in cli("export", source).stderr
    assert "give --mean, --std" in cli("export", source, "--labels", "a,b,c,d").stderr
    assert "onnxferry export" in cli("predict", source, "x.png").stderr
