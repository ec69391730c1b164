"""What a source model's file says of itself."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from support import cli
from support.colour_models import EACH, IMAGES, UNIT, export_file, onnx_file, truth
from support.pictures import COLOURS, swatch
from torch import nn

from onnxferry import Classifier, Preprocessing
from onnxferry_bench.backends.from_pytorch import matching_output_format
from onnxferry_export import export


def answers(folder):
    return [each.label for each in Classifier(folder).predict_many(map(swatch, COLOURS))]


def test_a_bgr_mark_is_honoured_and_cannot_be_contradicted(tmp_path):
    path = onnx_file(tmp_path, "y = Softmax(z)", EACH[::-1], **{"Image.BitmapPixelFormat": "Bgr8"})
    assert export_file(path, *UNIT, "--labels", "red,green,blue").exit_code == 0
    assert answers(tmp_path / "m") == list(COLOURS)
    assert "says that it takes BGR" in export_file(path, *UNIT, "--labels", "a,b,c", "--channel-order", "rgb").stderr


def test_a_bgr_module_takes_rgb_with_each_channels_own_mean(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    preprocessing = Preprocessing((8, 8), 3, [0.1, 0.5, 0.8], [0.2, 0.3, 0.4])
    result = export(module, tmp_path, labels=list("abc"), preprocessing=preprocessing, channel_order="bgr")
    expected = module(torch.from_numpy(preprocessing.normalise(IMAGES)).flip(1)).detach()
    np.testing.assert_allclose(Classifier(tmp_path).logits(IMAGES), expected, atol=1e-5)
    assert matching_output_format(module, result.files["fp32"]).kind == "logits"


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'red', 1: 'green', 2: 'blue'}"},
        {"id2label": '{"2": "blue", "0": "red", "1": "green"}'},
        {"labels": "red, green, blue"},
        {"classes": "red;green;blue"},
        {"class_to_idx": '{"blue": 2, "green": 1, "red": 0}'},
        {"idx_to_class": "{1: 'red', 2: 'green', 3: 'blue'}"},
    ],
    ids=lambda metadata: next(iter(metadata)),
)
def test_a_files_class_names_are_used_and_cannot_be_contradicted(tmp_path, metadata):
    path = onnx_file(tmp_path, "y = Softmax(z)", **metadata)
    assert export_file(path, *UNIT).exit_code == export_file(path, *UNIT, "--labels", "red,green,blue").exit_code == 0
    assert answers(tmp_path / "m") == list(COLOURS)
    for labels in ("blue,green,red", "cat,dog,bird"):
        assert "leave --labels out" in export_file(path, *UNIT, "--labels", labels).stderr


def test_a_files_pixel_range_is_used_and_cannot_be_contradicted(tmp_path):
    path = onnx_file(tmp_path, "y = Softmax(z)", EACH / 255, **{"Image.NominalPixelRange": "NominalRange_0_255"})
    assert export_file(path, "--labels", "a,b,c").exit_code == 0
    np.testing.assert_allclose(Classifier(tmp_path / "m").predict(IMAGES[2]).probabilities, truth(EACH)[2], atol=1e-4)
    assert "leave --mean and --std out" in export_file(path, "--labels", "a,b,c", *UNIT).stderr


def test_a_checkpoints_labels_and_normalisation_cannot_be_contradicted(run, sample, tmp_path):
    for options in (["--labels", ",".join(sample.labels[::-1])], ["--mean", 0.5]):
        assert f"leave {options[0]} out" in cli("export", run, "--out", tmp_path, *options).stderr


def test_names_in_the_original_do_not_reach_the_export(tmp_path):
    path = onnx_file(tmp_path, "y = Softmax(z)")
    onnx.save(onnx.compose.add_prefix(onnx.load(path), "/home/someone/net.py:"), path)
    assert export_file(path, *UNIT, "--labels", "red,green,blue").exit_code == 0
    assert answers(tmp_path / "m") == list(COLOURS)
    assert b"someone" not in (tmp_path / "m" / "model.onnx").read_bytes()
