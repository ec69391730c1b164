"""The parts of a run belong together."""

import shutil

import pytest
import torch
from support import class_folders, cli

from onnxferry import Classifier, OnnxFerryError
from onnxferry.data import load_data
from onnxferry.model.folder import read_model
from onnxferry_train import TrainingOptions, load_checkpoint, train
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.pretrained import find_pretrained

QUICK = ("--recipe", "fast", "--epochs", 4)


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    root = tmp_path_factory.mktemp("shipped")
    class_folders(root / "data", {"a": 20, "b": 20})
    assert cli("train", root / "data", "--out", root / "run", *QUICK).exit_code == 0
    assert cli("export", root / "run", "--data", root / "data", "--max-drop", 50).exit_code == 0
    return root


@pytest.fixture
def root(shipped, tmp_path):
    return shutil.copytree(shipped, tmp_path / "copy")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def swap_classes(data):
    (data / "a").rename(data / "c")
    (data / "b").rename(data / "a")
    (data / "c").rename(data / "b")


def test_resume_refuses_other_labels_and_other_starting_weights(root):
    def resume(*options):
        return cli("train", root / "data", "--out", root / "run", *QUICK, "--resume", *options)

    assert resume().exit_code == 0
    torch.save(load_checkpoint(root / "run").module.state_dict(), root / "w.pt")
    assert "changed: starting weights" in resume("--weights", root / "w.pt").stderr
    swap_classes(root / "data")
    assert "changed: labels or splits" in resume().stderr


def test_a_run_never_answers_with_another_checkpoints_export(root):
    assert cli("train", root / "data", "--out", root / "run", *QUICK, "--force", "--seed", 1).exit_code == 0
    for command in ("evaluate", "predict"):
        result = cli(command, root / "run", root / "data")
        assert (result.exit_code, "was not exported from the checkpoint" in result.stderr) == (1, True)
    assert '"held_out": true' in cli("evaluate", root / "run" / "model", root / "data", "--json").stdout
    assert cli("export", root / "run").exit_code == cli("evaluate", root / "run", root / "data").exit_code == 0


def test_a_new_checkpoint_disowns_an_export_of_the_first_version(root, pytestconfig):
    shutil.rmtree(root / "run" / "model")
    shutil.copytree(pytestconfig.rootpath / "tests/formats/version-1/model", root / "run" / "model")
    with pytest.raises(OnnxFerryError, match="was not exported from the checkpoint"):
        Classifier(root / "run")


def test_exporting_again_without_data_changes_nothing(root):
    before = contents(root / "run" / "model")
    assert {"model.int8.onnx", "model.fp16.onnx"} <= before.keys()
    assert cli("export", root / "run").exit_code == 0
    assert contents(root / "run" / "model") == before


def test_an_export_with_fewer_files_keeps_the_earlier_one_beside_it(root):
    before = contents(root / "run" / "model")
    result = cli("export", root / "run", "--labels", "x,y")
    (kept,) = (root / "run").glob("model-*")
    assert (contents(kept), kept.name in result.stderr) == (before, True)
    assert read_model(root / "run").info.labels == ("x", "y")


@pytest.mark.parametrize("name", ["torchvision/squeezenet1_1", "timm/levit_128s"])
def test_the_reported_accuracy_is_that_of_the_saved_weights(tmp_path, name):
    """One has a ReLU after its head, and the other averages two heads."""
    data = load_data(class_folders(tmp_path / "data", {"a": 12, "b": 12, "c": 12}))
    torch.manual_seed(0)
    torch.save(
        ModelSpec(name, data.labels, find_pretrained(name).whole_frame_preprocessing()).build().state_dict(),
        tmp_path / "w.pt",
    )
    size = (48, 48) if "squeezenet" in name else None
    train(data, tmp_path / "run", TrainingOptions(name, "fast", size=size, weights=tmp_path / "w.pt", device="cpu"))
    saved = load_checkpoint(tmp_path / "run")
    inputs = saved.spec.preprocessing.normalise(data.validation.pixels(saved.spec.preprocessing))
    with torch.no_grad():
        logits, targets = saved.module(torch.from_numpy(inputs)), torch.from_numpy(data.validation.targets)
    reported = saved.history[0]
    assert reported.validation_accuracy == pytest.approx((logits.argmax(1) == targets).float().mean().item())
    assert reported.validation_loss == pytest.approx(
        torch.nn.functional.cross_entropy(logits, targets).item(), rel=0.01
    )
    assert "squeezenet" not in name or reported.validation_accuracy == 1
