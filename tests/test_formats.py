"""Each folder in `formats` is a run written with that format version. They are never made again."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from onnxferry import Classifier
from onnxferry.model.folder import read_model
from onnxferry_train import load_checkpoint

RUNS = sorted(filter(Path.is_dir, Path(__file__).with_name("formats").iterdir()))


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_an_earlier_run_opens_whole(run, sample):
    expected, image = json.loads((run / "expected.json").read_text()), sample.test.images[0]
    checkpoint = load_checkpoint(run)
    assert (checkpoint.spec.labels, len(checkpoint.history)) == (sample.labels, expected["epochs"])
    with torch.no_grad():
        logits = checkpoint.module(torch.from_numpy(checkpoint.spec.preprocessing.normalise(image[None])))
    np.testing.assert_allclose(logits[0], expected["logits"], atol=1e-4)
    assert {file.name for file in read_model(run).files} == expected["files"].keys()
    for name, (label, confidence, unfamiliar) in expected["files"].items():
        prediction = Classifier(run / "model" / name, "cpu").predict(image)
        assert (prediction.label, prediction.unfamiliar) == (label, unfamiliar)
        assert prediction.confidence == pytest.approx(confidence, abs=0.02)
