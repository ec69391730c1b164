import shutil
from pathlib import Path

import numpy as np
import pytest
from support import class_folders, noise, save

from onnxferry.data import load_data
from onnxferry.data.dataset import SPLITS


def members(data):
    return {
        split: sorted(Path(name).parent.name + Path(name).name for name in data.split(split).images) for split in SPLITS
    }


def test_made_splits_are_stratified_and_do_not_depend_on_the_folder(tmp_path):
    data = load_data(class_folders(tmp_path / "a", {"common": 100, "rare": 5}))
    assert [np.bincount(data.split(split).targets).tolist() for split in SPLITS] == [[64, 3], [16, 1], [20, 1]]
    moved = load_data(shutil.copytree(tmp_path / "a", tmp_path / "elsewhere" / "unzipped").parent)
    assert (members(moved), moved.fingerprint) == (members(data), data.fingerprint)


def test_copies_never_straddle_splits(tmp_path):
    for number in range(40):
        for copy, format in enumerate(["PNG", "BMP", "PNG"]):
            save(tmp_path / "ab"[number % 2] / f"{number}-{copy}.{format}", noise(8, 8, seed=number), format)
    originals = [{name.split("-")[0] for name in names} for names in members(load_data(tmp_path)).values()]
    assert all(originals)
    assert sum(map(len, originals)) == 40


def test_a_training_copy_of_a_given_test_image_is_left_out(tmp_path):
    class_folders(tmp_path / "train", {"a": 6, "b": 6})
    class_folders(tmp_path / "test", {"a": 2, "b": 2})
    shutil.copy(tmp_path / "test" / "a" / "0.png", tmp_path / "train" / "a" / "leak.png")
    found = members(load_data(tmp_path))
    assert len(found["test"]) == 4
    assert "aleak.png" not in found["train"] + found["validation"]


@pytest.mark.parametrize("validation", ["val", "Valid", "VALIDATION"])
def test_given_splits_are_kept_and_classes_match_by_name(tmp_path, validation):
    class_folders(tmp_path / "Train", {"0": 3, "90": 3, "180": 3, "270": 3, "Tilted": 3})
    class_folders(tmp_path / validation, {"0": 1, "tilted": 1})
    class_folders(tmp_path / "TEST", {"90": 1, "270": 2, "45": 1})
    data = load_data(tmp_path)
    assert [len(data.split(split)) for split in SPLITS] == [15, 2, 4]
    labels = ["0", "90", "180", "270", "Tilted"]
    assert data.unknown_to(labels) == ["45"]
    assert sorted(data.relabelled(labels).test.targets.tolist()) == [1, 3, 3]


def test_a_group_stays_in_one_split(tmp_path):
    class_folders(tmp_path, {"ill": 40, "well": 40})
    rows = [f"{label}/{number}.png,{label},patient {number // 2}" for label in ("ill", "well") for number in range(40)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,group", *rows]))
    data = load_data(tmp_path / "list.csv")
    patients = [{int(Path(name).stem) // 2 for name in data.split(split).images} for split in SPLITS]
    assert list(map(len, patients)) == [13, 3, 4]
