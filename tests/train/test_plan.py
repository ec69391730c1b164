from dataclasses import replace

import numpy as np
import pytest
from support import noise, save
from support.training import QUICK, accuracy

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry_train import TrainingOptions, train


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
