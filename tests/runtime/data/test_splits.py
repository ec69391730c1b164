import shutil
from pathlib import Path

import numpy as np
import pytest
from support import class_folders, noise, save

from onnxferry.data import load_data
from onnxferry.data.dataset import SPLITS
from onnxferry.data.splits import LEFT_OUT, TEST, TRAIN, VALIDATION, assign_splits, held_out_share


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


def assigned(targets, given=None, families=None, digests=None):
    rows = np.arange(len(targets))
    given = np.full(len(rows), TRAIN) if given is None else np.array(given)
    families = rows if families is None else np.array(families)
    return assign_splits(np.array(targets), given, rows if digests is None else digests, families)


@pytest.mark.parametrize(("count", "held_out"), [(100, 20), (5000, 1000), (8000, 1000), (30_000, 3000), (10**6, 6000)])
def test_how_many_images_are_held_out(count, held_out):
    assert count * held_out_share(count) == pytest.approx(held_out)


def test_the_order_in_which_images_are_listed_changes_no_split():
    targets, order = np.arange(60) % 3, np.random.default_rng(0).permutation(60)
    np.testing.assert_array_equal(assigned(targets[order], digests=order), assigned(targets)[order])


@pytest.mark.parametrize(("count", "sizes"), [(1, [1, 0, 0]), (2, [1, 1, 0]), (3, [1, 1, 1])])
def test_a_tiny_class_feeds_training_first_and_then_validation(count, sizes):
    assert np.bincount(assigned([0] * count), minlength=3).tolist() == sizes


def test_of_copies_in_given_splits_only_the_one_in_the_latest_stays():
    given = [TRAIN, VALIDATION, TEST, TRAIN, VALIDATION, TRAIN]
    splits = assigned([0] * 6, given, families=[0, 0, 0, 1, 1, 2])
    assert splits.tolist() == [LEFT_OUT, LEFT_OUT, TEST, LEFT_OUT, VALIDATION, TRAIN]


def test_a_rare_class_chooses_its_groups_first_so_that_a_common_one_keeps_to_its_share():
    # Two lone images of a common class, and five groups with two of it and one of a rare class.
    targets, families = np.array([0] * 2 + [0, 0, 1] * 5), [0, 1, *np.repeat(range(2, 7), 3)]
    assert np.bincount(targets[assigned(targets, families=families) == TEST]).tolist() == [2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_family_that_is_most_of_its_class_stays_in_training(seed):
    targets, family_of = np.zeros(70, np.int64), np.arange(70).clip(max=8)
    splits = assign_splits(targets, np.full(70, TRAIN), np.random.default_rng(seed).permutation(70), family_of)
    assert set(splits[8:]) == {TRAIN}
    assert set(splits[:8]) == {TRAIN, VALIDATION, TEST}
