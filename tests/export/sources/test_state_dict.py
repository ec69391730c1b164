import argparse
import collections
import os
import shutil
from pathlib import Path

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


class Settings(dict):
    """As Lightning's hyperparameters are."""


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


SCRIPTS = {
    "timm": lambda own, other: {"state_dict": own, "state_dict_ema": other, "args": argparse.Namespace(lr=0.1)},
    "lightning": lambda own, other: {
        "state_dict": prefixed("model.", own) | prefixed("ema.module.", other) | {"criterion.weight": torch.ones(9)},
        "hyper_parameters": Settings(folder=Path("data"), counts=collections.defaultdict(list, a=[1])),
    },
    "numpy": lambda own, other: {"model_state_dict": own, "best": np.mean([0.9]), "history": np.ones((2, 2))},
    "nested": lambda own, other: {
        "run": {"net": prefixed("module.", own), "best": own},
        "optimizer": {0: torch.ones(1)},
    },
    "loss": lambda own, other: own | {"loss_fn.pos_weight": torch.ones(10)},
}


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("script", SCRIPTS)
def test_the_weights_are_found_in_a_training_scripts_checkpoint(tmp_path, caplog, script, is_zip):
    own, other = LeNet(10).state_dict(), LeNet(10).state_dict()
    torch.save(SCRIPTS[script](own, other), tmp_path / "w.pth.tar", _use_new_zipfile_serialization=is_zip)
    with caplog.at_level("INFO", "onnxferry.notices"):
        assert torch.equal(load_source(str(tmp_path / "w.pth.tar"), DIGITS).module.fc2.bias, own["fc2.bias"])
    assert "Took the weights" in caplog.text


def test_a_whole_pickled_module_gives_its_weights(tmp_path):
    torch.save(module := LeNet(10), tmp_path / "w.pt")
    assert torch.equal(load_source(str(tmp_path / "w.pt"), DIGITS).module.fc2.bias, module.fc2.bias)


def test_two_sets_that_fit_are_the_users_choice(tmp_path):
    sets = {name: LeNet(10).state_dict() for name in ("student", "teacher", "ema")}
    torch.save(sets, path := tmp_path / "w.pt")
    with pytest.raises(OnnxFerryError, match=r"'student', 'teacher'.*w\.pt#student"):
        load_source(str(path), DIGITS)
    for name, weights in sets.items():
        assert torch.equal(load_source(f"{path}#{name}", DIGITS).module.fc2.bias, weights["fc2.bias"])


def test_a_function_that_a_file_names_is_never_called(tmp_path):
    class Trap:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "sprung"))

    torch.save({"model": LeNet(10).state_dict(), "trap": Trap()}, tmp_path / "w.pt")
    load_source(str(tmp_path / "w.pt"), DIGITS)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["TorchScript", "torch.export"])
def test_a_program_is_named_with_a_remedy_that_works(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
    example = (torch.zeros(1, 3, 224, 224),)
    if kind == "TorchScript":
        torch.jit.trace(module, example).save("program.pt2")
    else:
        torch.export.save(torch.export.export(module, example), "program.pt2")
    error = cli("export", "program.pt2").stderr
    assert kind in error
    exec(error.split("`")[1])
    assert cli("export", "model.onnx", "--labels", "a,b", "--mean", 0, "--std", 1, "--out", "m").exit_code == 0


@pytest.mark.parametrize("name", ["w.pt", "w.safetensors", "model.onnx"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "git lfs pull" in cli("export", tmp_path / name).stderr


def test_the_classes_that_a_script_saved_are_used_and_never_reordered(tmp_path):
    path = tmp_path / "w.pt"
    torch.save({"model": LeNet(3).state_dict(), "class_to_idx": {"ant": 1, "cat": 2, "dog": 0}}, path)
    assert load_source(str(path), SourceOptions("lenet")).labels == ("dog", "ant", "cat")
    with pytest.raises(OnnxFerryError, match="in the order 'dog', 'ant', 'cat'"):
        load_source(str(path), SourceOptions("lenet", labels=["ant", "cat", "dog"]))


def test_a_wrappers_own_head_is_not_dropped_unasked(tmp_path):
    weights = {f"model.{key}": value for key, value in LeNet(10).state_dict().items()}
    torch.save({"state_dict": weights | {"head.weight": torch.ones(3, 10)}}, tmp_path / "w.pt")
    with pytest.raises(OnnxFerryError, match=r"the layer 'state_dict\.head\.weight'"):
        load_source(str(tmp_path / "w.pt"), DIGITS)
    assert len(load_source(f"{tmp_path / 'w.pt'}#state_dict.model", DIGITS).labels) == 10
