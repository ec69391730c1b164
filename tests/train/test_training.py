import socket
from dataclasses import replace

import pytest
import torch
from support import python, save
from support.pictures import swatch
from support.training import QUICK, accuracy

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry_train import TrainingOptions, load_checkpoint, train


def same_weights(first, second):
    mine, theirs = first.module.state_dict(), second.module.state_dict()
    return all(torch.equal(mine[name], theirs[name]) for name in mine)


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
    for module in ("engine.step", "transfer.features"):
        monkeypatch.setattr(f"onnxferry_train.{module}.has_fast_bf16", lambda device: True)
    checkpoint = train(small, tmp_path, QUICK)
    assert {parameter.dtype for parameter in checkpoint.module.parameters()} == {torch.float32}
    assert accuracy(checkpoint, small.validation) > 0.55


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


def test_five_images_a_class_and_a_rare_class_are_learned(tmp_path):
    for colour, count in {"red": 150, "green": 5, "blue": 5}.items():
        for number in range(count):
            save(tmp_path / "data" / colour / f"{number}.png", swatch(colour, number))
    data = load_data(tmp_path / "data")
    assert accuracy(train(data, tmp_path / "run", TrainingOptions(recipe="fast", device="cpu")), data.test) == 1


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
