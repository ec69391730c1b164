import json

import numpy as np
import pytest
import torch
from support import cli, noise, save
from torch import nn

from onnxferry import Preprocessing
from onnxferry_export import export

COLOURS = {"red": 0, "green": 1, "blue": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The old model takes green for red, the new one blue for red, and they differ in label order and size."""
    root = tmp_path_factory.mktemp("two")
    for (name, channel), count in zip(COLOURS.items(), (4, 12, 3), strict=True):
        for number in range(count):
            picture = noise(12, 12, 3, seed=[channel, number]) // 4
            picture[..., channel] += 150
            save(root / "data" / name / f"{number}.png", picture)
    models = {
        "old": (["red", "green", "blue"], [[1, 1, 0], [0, 0, 0], [0, 0, 2]], 8),
        "new": (["Blue", "Green", "Red"], [[0, 0, 0], [0, 2, 0], [1, 0, 1]], 6),
        "fewer": (["red", "green"], [[1, 0, 0], [0, 1, 0]], 8),
    }
    for name, (labels, weight, side) in models.items():
        module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, len(labels)))
        module[2].load_state_dict({"weight": 9.0 * torch.tensor(weight), "bias": -torch.ones(len(labels))})
        export(module, root / name, labels=labels, preprocessing=Preprocessing((side, side)), outputs="logits")
    return root


def against(folder, new, old, *options):
    return cli("evaluate", folder / new, folder / "data", "--baseline", folder / old, *options)


def test_it_counts_what_was_mended_and_broken_by_name(folder):
    found = json.loads(against(folder, "new", "old", "--json").stdout)["baseline"]
    assert (len(found["mended"]), found["difference"]) == (12, pytest.approx(9 / 19))
    assert {"image": "blue/0.png", "label": "Blue", "before": "blue", "now": "Red"} in found["broken"]
    assert [(each["label"], each["recall_before"], each["recall"]) for each in found["classes"]] == [
        ("Blue", 1, 0),
        ("Green", 0, 1),
    ]
    np.testing.assert_allclose(found["interval"], [9 / 21 - 0.3384, 9 / 21 + 0.3384], atol=1e-4)


def test_max_drop_is_a_check(folder):
    codes = [against(folder, "old", "new", "--max-drop", points).exit_code for points in (47, 48)]
    assert (codes, against(folder, "new", "old", "--max-drop", 0).exit_code) == ([1, 0], 0)


def test_only_classes_that_both_have_are_counted(folder):
    found = json.loads(against(folder, "new", "fewer", "--json").stdout)
    assert (found["count"], found["baseline"]["difference"], found["baseline"]["unknown_classes"]) == (16, 0, ["blue"])


def test_images_that_the_old_model_has_seen_are_left_out(folder, tmp_path):
    assert cli("train", folder / "data", "--out", tmp_path, "--recipe", "fast", "--epochs", 1).exit_code == 0
    assert cli("export", tmp_path).exit_code == 0
    alone = json.loads(cli("evaluate", tmp_path, folder / "data", "--json").stdout)
    both = json.loads(against(folder, "new", tmp_path, "--json").stdout)
    assert both["count"] == alone["count"] < 19
