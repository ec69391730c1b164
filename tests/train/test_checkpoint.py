import sys
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import python
from support.training import QUICK, accuracy

from onnxferry import OnnxFerryError
from onnxferry.system.output_lock import output_lock
from onnxferry_train import load_checkpoint, train
from onnxferry_train.weight_files import read_state_dict


def test_a_checkpoint_carries_what_is_needed_to_use_it(run, sample):
    checkpoint = load_checkpoint(run)
    assert (checkpoint.spec.name, checkpoint.spec.labels) == ("compact", sample.labels)
    assert checkpoint.spec.preprocessing.shape == (28, 28, 1)
    best = max(epoch.validation_accuracy for epoch in checkpoint.history)
    assert accuracy(checkpoint, sample.validation) == pytest.approx(best)
    assert best > 0.83
    assert sorted(path.name for path in run.iterdir()) == ["checkpoint.safetensors", "model", "seen-images"]


def test_a_checkpoint_is_replaced_only_with_force_and_someone_elses_never(small, tmp_path):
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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_weights_do_not_keep_their_file_mapped(tmp_path):
    """Windows could not replace it, as resuming must."""
    safetensors.torch.save_file({"weight": torch.ones(9999)}, path := tmp_path / "resume.safetensors")
    weights = read_state_dict(path)
    assert (str(path) in Path("/proc/self/maps").read_text(), weights["weight"].sum()) == (False, 9999)
