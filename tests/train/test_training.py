import socket
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from support import noise, python, save
from support.pictures import swatch

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry.data.store import PixelStore
from onnxferry.system.output_lock import output_lock
from onnxferry_train import TrainingOptions, load_checkpoint, train
from onnxferry_train.engine.augment import AUGMENTATIONS, augment
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.loop import score

QUICK = TrainingOptions(recipe="fast", epochs=3, augment="shift,erase", device="cpu")


@pytest.fixture(scope="module")
def small(sample):
    return replace(sample, train=sample.train.balanced(300), validation=sample.validation.balanced(100))


def same_weights(first, second):
    mine, theirs = first.module.state_dict(), second.module.state_dict()
    return all(torch.equal(mine[name], theirs[name]) for name in mine)


def accuracy(checkpoint, samples):
    preprocessing = checkpoint.spec.preprocessing
    return score(
        checkpoint.module,
        checkpoint.spec.task,
        Batches(PixelStore(samples, preprocessing), preprocessing, torch.device("cpu")),
    )[1]


def test_a_checkpoint_carries_what_is_needed_to_use_it(run, sample):
    checkpoint = load_checkpoint(run)
    assert (checkpoint.spec.name, checkpoint.spec.labels) == ("compact", sample.labels)
    assert checkpoint.spec.preprocessing.shape == (28, 28, 1)
    best = max(epoch.validation_accuracy for epoch in checkpoint.history)
    assert accuracy(checkpoint, sample.validation) == pytest.approx(best)
    assert best > 0.83
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint.safetensors", "model", "seen-images"]


def test_one_seed_gives_one_result_whatever_the_test_set(small, tmp_path):
    before = torch.get_rng_state()
    first = train(small, tmp_path / "a", QUICK)
    assert torch.equal(before, torch.get_rng_state())
    assert same_weights(first, train(replace(small, test=small.train), tmp_path / "b", QUICK))
    assert not same_weights(first, train(small, tmp_path / "c", replace(QUICK, seed=1)))


@pytest.mark.parametrize("options", [QUICK, replace(QUICK, model="lenet", recipe="tutorial", epochs=6)])
def test_a_resumed_run_ends_where_an_unbroken_one_does(small, tmp_path, options):
    def interrupt(task, done, total):
        if task == "Training" and done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(small, tmp_path / "broken", options, progress=interrupt)
    with pytest.raises(OnnxFerryError, match="--resume"):
        train(small, tmp_path / "broken", options)
    with pytest.raises(OnnxFerryError, match="changed: seed"):
        train(small, tmp_path / "broken", replace(options, seed=1), resume=True)
    steps = []
    resumed = train(small, tmp_path / "broken", options, resume=True, progress=lambda *report: steps.append(report))
    assert next(done for task, done, _ in steps if task == "Training") > 0
    assert same_weights(resumed, train(small, tmp_path / "whole", options))
    assert same_weights(resumed, train(small, tmp_path / "broken", options, resume=True))


def test_the_bf16_path_learns_and_keeps_fp32_weights(small, tmp_path, monkeypatch):
    for module in ("engine.loop", "transfer.features"):
        monkeypatch.setattr(f"onnxferry_train.{module}.has_fast_bf16", lambda device: True)
    checkpoint = train(small, tmp_path, QUICK)
    assert {parameter.dtype for parameter in checkpoint.module.parameters()} == {torch.float32}
    assert accuracy(checkpoint, small.validation) > 0.55


def test_a_checkpoint_is_replaced_only_with_force_and_a_strangers_never(small, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    train(small, tmp_path, QUICK)
    first = path.read_bytes()
    with pytest.raises(OnnxFerryError, match="--force"):
        train(small, tmp_path, replace(QUICK, seed=1))
    assert path.read_bytes() == first
    train(small, tmp_path, replace(QUICK, seed=1), force=True)
    assert path.read_bytes() != first
    safetensors.torch.save_file({"mine": torch.ones(1)}, path)
    with pytest.raises(OnnxFerryError, match="not written by onnxferry"):
        train(small, tmp_path, QUICK, force=True)


def test_two_commands_cannot_share_a_run(tmp_path):
    code = "import pathlib, onnxferry.system.output_lock as locks; locks.output_lock(pathlib.Path()).__enter__()"
    with output_lock(tmp_path):
        result = python("-c", code, cwd=tmp_path)
    assert "Another onnxferry command is writing" in result.stderr


def test_training_stops_when_validation_stalls_and_keeps_the_best(small, tmp_path):
    misleading = replace(small.validation, targets=(small.validation.targets + 1) % 10)
    checkpoint = train(replace(small, validation=misleading), tmp_path, replace(QUICK, epochs=24))
    assert len(checkpoint.history) == checkpoint.best_epoch + 8 < 24
    assert accuracy(checkpoint, misleading) == pytest.approx(
        checkpoint.history[checkpoint.best_epoch - 1].validation_accuracy
    )


def test_a_loss_that_is_not_finite_stops_with_advice(small, tmp_path):
    weights = train(small, tmp_path / "a", replace(QUICK, epochs=1)).module.state_dict()
    weights["head.bias"][0] = torch.nan
    torch.save(weights, tmp_path / "nan.pt")
    with pytest.raises(OnnxFerryError, match=r"loss became nan.*--seed"):
        train(small, tmp_path / "b", replace(QUICK, weights=tmp_path / "nan.pt"))
    assert not (tmp_path / "b" / "checkpoint.safetensors").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "tutorial"}, "only with --model fashion-cnn or lenet"),
        ({"model": "vgg"}, "choose from compact"),
        ({"model": "timm/resnet19"}, "is it resnet18"),
        ({"model": "lenet", "size": (8, 8)}, "at least 16x16"),
        ({"augment": "blur"}, "choose from none"),
        ({"device": "cuda:99"}, "--device cpu"),
        ({"device": "directml"}, "On Windows"),
    ],
)
def test_a_bad_option_is_explained(small, tmp_path, change, message):
    with pytest.raises(OnnxFerryError, match=message):
        train(small, tmp_path, replace(QUICK, **change))


@pytest.mark.parametrize(
    "marks", [{"clean": None, "marked": np.s_[:3, :3]}, {"left": np.s_[:, :6], "right": np.s_[:, -6:]}]
)
def test_default_framing_and_augmentation_keep_the_label(tmp_path, marks):
    for index, (label, where) in enumerate(marks.items()):
        for number in range(40):
            image = noise(32, 48, seed=[index, number]) // 4
            if where:
                image[where] = 255
            save(tmp_path / "data" / label / f"{number}.png", image)
    data = load_data(tmp_path / "data")
    assert accuracy(train(data, tmp_path / "run", TrainingOptions(device="cpu")), data.test) == 1


def test_five_images_a_class_and_a_rare_class_are_learned(tmp_path):
    for colour, count in {"red": 150, "green": 5, "blue": 5}.items():
        for number in range(count):
            save(tmp_path / "data" / colour / f"{number}.png", swatch(colour, number))
    data = load_data(tmp_path / "data")
    assert accuracy(train(data, tmp_path / "run", TrainingOptions(recipe="fast", device="cpu")), data.test) == 1


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_augmentation_changes_images_and_keeps_their_range(name):
    torch.manual_seed(0)
    images = torch.rand(16, 3, 20, 30)
    changed = augment(images.clone(), [name])
    assert changed.shape == images.shape
    assert 0 <= changed.min() <= changed.max() <= 1
    assert not torch.equal(changed, images)


def test_two_processes_train_one_model_under_torchrun(tmp_path, sample):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    job = ["-m", "onnxferry_cli", "train", "--out", tmp_path, "--recipe", "fast", "--epochs", 2, "--device", "cpu"]
    result = python(*launch, *job, env={"USE_LIBUV": "0"})
    assert result.stdout.count("Trained compact") == 1, result.stderr
    checkpoint = load_checkpoint(tmp_path)
    assert checkpoint.settings["number of processes"] == 2
    assert accuracy(checkpoint, sample.validation) > 0.78
