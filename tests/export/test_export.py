import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import noise
from torch import nn

from onnxferry import Classifier, OnnxFerryError, Preprocessing
from onnxferry.model.folder import read_model
from onnxferry_export import export, writer
from onnxferry_export.npu.operators import NPU_OPERATORS
from onnxferry_train import load_checkpoint

PREPROCESSING = Preprocessing((10, 12), 3, [0.4, 0.5, 0.6], [0.2, 0.3, 0.4])
IMAGES = noise(9, 10, 12, 3, seed=5)
LABELS = ["猫", "Größe", "c"]


def tiny(outputs=3, *tail):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(480, outputs), *tail)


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


def test_every_file_is_standard_and_private(model, run):
    assert {"model.onnx", "model.int8.onnx", "model.fp16.onnx"} <= {path.name for path in model.iterdir()}
    for file in read_model(model).files:
        proto = onnx.load_from_string(file.content)
        assert (proto.ir_version, [(each.domain, each.version) for each in proto.opset_import]) == (8, [("", 17)])
        assert [value.name for value in (*proto.graph.input, *proto.graph.output)] == ["image", "logits"]
        if file.info.kind != "npu":
            assert onnx.helper.printable_type(proto.graph.input[0].type) == "UINT8, batchx28x28x1"
        for secret in (".py", "site-packages", str(run), str(Path.home()), "stack_trace", "onnxferry_train"):
            assert secret.encode() not in file.content


def test_the_files_agree_with_pytorch(run, model, sample):
    with torch.no_grad():
        expected = load_checkpoint(run).module(torch.from_numpy(sample.test.images).permute(0, 3, 1, 2) / 255).numpy()
    np.testing.assert_allclose(Classifier(model, precision="fp32").logits(sample.test.images), expected, atol=1e-4)
    int8 = Classifier(model, precision="int8").logits(sample.test.images)
    assert np.mean(int8.argmax(axis=1) == expected.argmax(axis=1)) > 0.98


def test_int8_weights_cannot_saturate_without_vnni(model):
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model / "model.int8.onnx").graph.initializer]
    assert 60 < max(np.abs(array.astype(int)).max() for array in weights if array.dtype == np.int8) <= 64


def test_the_default_model_uses_only_operators_that_the_npu_takes(model):
    assert {node.op_type for node in onnx.load(model / "model.onnx").graph.node} <= NPU_OPERATORS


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
        (tiny(3, Apply(lambda x: x if x.sum() > 0 else -x)), r"test_export\.py, line \d+.*control flow"),
        (tiny(3, Apply(torch.digamma)), "operator .*digamma"),
    ],
)
def test_a_module_that_cannot_be_exported_faithfully_leaves_nothing(tmp_path, module, message):
    with pytest.raises(OnnxFerryError, match=message):
        export(module, tmp_path / "model", labels=LABELS, preprocessing=PREPROCESSING)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("labels", [{"a", "b", "c"}, "abc", ["a", "a", "b"], ["a", "", "b"], [0, 1, 2]])
def test_labels_must_be_distinct_names_in_order(tmp_path, labels):
    with pytest.raises(OnnxFerryError, match="label"):
        export(tiny(), tmp_path, labels=labels, preprocessing=PREPROCESSING)


def test_an_export_replaces_our_files_and_no_others(model, tmp_path):
    out = shutil.copytree(model, tmp_path / "model")
    (out / "notes.txt").write_text("mine")
    export(tiny(), out, labels=LABELS, preprocessing=PREPROCESSING)
    assert sorted(path.name for path in out.iterdir()) == ["model.onnx", "notes.txt"]
    assert Classifier(out).labels == LABELS
    (out / "model.int8.onnx").write_text("mine")
    with pytest.raises(OnnxFerryError, match="not written by onnxferry"):
        export(tiny(), out, labels=LABELS, preprocessing=PREPROCESSING)
    assert (out / "model.int8.onnx").read_text() == "mine"


@pytest.mark.parametrize("existing", [True, False])
def test_a_full_disk_leaves_the_folder_as_it_was(model, tmp_path, monkeypatch, existing):
    out = shutil.copytree(model, tmp_path / "model") if existing else tmp_path / "model"
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    synced = []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OnnxFerryError, match="No space left"):
        writer.write_model_folder(out, {"fp32": b"new", "int8": b"new"})
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_without_quark_the_note_says_which_chips_still_work(tmp_path, monkeypatch, sample):
    monkeypatch.setitem(sys.modules, "quark", None)
    assert "Strix and Krackan" in export(tiny(), tmp_path, labels=LABELS, preprocessing=PREPROCESSING).left_out["npu"]
    with pytest.raises(OnnxFerryError, match=r"\.\[quark\].*Strix and Krackan"):
        export(tiny(), tmp_path, labels=LABELS, preprocessing=PREPROCESSING, data=sample, target="ryzen-ai")


def test_operators_that_the_npu_refuses_are_named(tmp_path, sample):
    module = nn.Sequential(nn.Conv2d(1, 4, 3, 2), nn.SiLU(), nn.Flatten(), nn.Linear(676, 10))
    result = export(module, tmp_path, labels=list("abcdefghij"), preprocessing=Preprocessing((28, 28), 1), data=sample)
    assert "does not take its Sigmoid" in result.left_out["npu"]
