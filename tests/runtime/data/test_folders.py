"""Folders of pictures, and the layouts that could be misread in silence."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import class_folders, cli, encoded, noise, save
from support.pictures import fill

from onnxferry import OnnxFerryError
from onnxferry.data import load_data
from onnxferry.data.dataset import SPLITS


def test_clutter_makes_no_class_and_bad_files_are_named(tmp_path, caplog):
    class_folders(tmp_path, {"cat": 5, "dog": 5, ".ipynb_checkpoints": 1, "__MACOSX": 1, "cat/.ipynb_checkpoints": 1})
    (tmp_path / "empty class").mkdir()
    (tmp_path / "cat" / "Thumbs.db").write_bytes(b"x")
    (tmp_path / "cat" / "._0.png").write_bytes(b"x")
    (tmp_path / "cat" / "empty.png").touch()
    (tmp_path / "dog" / "half.jpg").write_bytes(encoded(noise(99, 99), "JPEG")[:2000])
    save(tmp_path / "dog" / "LOUD.JPG", noise(9, 9), "JPEG")
    data = load_data(tmp_path)
    assert data.labels == ("cat", "dog")
    assert np.bincount(data.split("all").targets).tolist() == [5, 6]
    assert len(data.unreadable) == 2
    assert "empty.png" in caplog.text
    assert "half.jpg" in caplog.text


def test_a_class_may_be_called_train(tmp_path):
    assert load_data(class_folders(tmp_path, {"train": 3, "plane": 3})).labels == ("plane", "train")


needs_links = pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set/training_set/{}", "test_set/test_set/{}"),
        ("train_images/{}", "test_images/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/Train Data/{}", "archive/TestData/{}"),
        ("train2017/images/{}", "holdout/{}"),
        ("train/train/{}", "test/test/{}"),
        ("{}/train", "{}/test"),
        ("trainval/{}", "test/{}"),
    ],
)
def test_split_folders_never_become_classes(tmp_path, train, test):
    counts = {layout.format(label): count for layout, count in ((train, 10), (test, 3)) for label in ("cat", "dog")}
    data = load_data(fill(tmp_path / "d", counts))
    assert (data.labels, data.test_is_given) == (("cat", "dog"), True)
    assert [len(data.split(split)) for split in SPLITS] == [16, 4, 6]


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train_images", "test_images"], "are splits, with no class folders"),
        (["train", "test1"], "are splits, with no class folders"),
        (["train/train", "test1/test1", "sample"], "are splits, with no class folders"),
        (["lernen/cat", "lernen/dog", "probe/cat", "probe/dog"], "either could be the classes"),
        (["cat", "dog", "test1"], "'test1' .* would become a class"),
        (["cat", "dog", "Unlabeled"], "'Unlabeled' .* would become a class"),
    ],
)
def test_splits_without_clear_classes_are_refused(tmp_path, folders, cause):
    with pytest.raises(OnnxFerryError, match=cause):
        load_data(fill(tmp_path / "d", dict.fromkeys(folders, 3)))


@pytest.mark.parametrize(
    "folders",
    [
        ["bullet_train", "test_tube", "cat"],
        ["invalid", "valid"],
        ["control", "test"],
        ["sea", "lion", "sea lion"],
        ["car", "train/steam"],
        ["n01/images", "n02/images"],
        ["cat/tabby", "cat/siamese", "dog/pug", "dog/collie"],
    ],
)
def test_classes_that_only_resemble_splits_are_classes(tmp_path, folders):
    data = load_data(fill(tmp_path / "d", dict.fromkeys(folders, 3)))
    assert set(data.labels) == {folder.partition("/")[0] for folder in folders}


def test_a_test_split_with_no_labels_is_left_out(tmp_path):
    data = load_data(fill(tmp_path / "d", {"train/cat": 10, "train/dog": 10, "test/unknown": 5}))
    assert (data.labels, len(data.split("all")), data.test_is_given) == (("cat", "dog"), 20, False)


@pytest.mark.parametrize(
    ("name", "is_training"),
    [
        ("cifar_train", True),
        ("train-images-clean", True),
        ("train/images", True),
        ("train/new", False),
        ("train_test", False),
        ("trains", False),
    ],
)
def test_a_folder_may_be_named_for_training(tmp_path, name, is_training):
    data = load_data(fill(tmp_path / name, {"cat": 3, "dog": 3}))
    assert set(data.split("all").identities.in_training_split) == {is_training}


def test_one_picture_in_two_classes_is_named_and_left_out(tmp_path, caplog):
    fill(tmp_path, {"a": 15, "b": 15})
    shutil.copy(tmp_path / "a" / "3.png", tmp_path / "b" / "copy.png")
    data = load_data(tmp_path)
    assert (len(data.split("all")), len(data.conflicts)) == (29, 1)
    assert all(str(tmp_path / name) in caplog.text for name in (Path("a/3.png"), Path("b/copy.png")))
    shutil.copytree(tmp_path / "a", tmp_path / "favourites")
    with pytest.raises(OnnxFerryError, match="more than one label"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("third", "is_list"),
    [
        ("a;b", True),
        ("a|c", True),
        ("a, b", True),
        ("a b", True),
        ("['a', 'b']", True),
        ("a, marked", False),
        ("a+b", False),
    ],
)
def test_a_list_of_classes_is_not_a_class(tmp_path, third, is_list):
    fill(tmp_path, {"pics": 9})
    rows = [f'pics/{number}.png,"{["a", "b", third][number % 3]}"' for number in range(9)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]))
    if is_list:
        with pytest.raises(OnnxFerryError, match="is a list of classes"):
            load_data(tmp_path / "list.csv")
    else:
        assert third in load_data(tmp_path / "list.csv").labels


@pytest.mark.parametrize("locked", ["Bag", "Bag/more"])
def test_a_folder_that_cannot_be_read_is_named_and_fails_the_command(model, tmp_path, monkeypatch, locked):
    fill(tmp_path, {"Coat": 3, "Bag": 3, "Bag/more": 3})

    def refusing(real):
        def call(path):
            if Path(path) == tmp_path / locked:
                raise PermissionError(13, "Permission denied", str(path))
            return real(path)

        return call

    for name in ("scandir", "listdir"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    for command in (["evaluate", model], ["predict", model], ["train", "--out", tmp_path / ".run"]):
        result = cli(*command, tmp_path)
        assert (result.exit_code, str(tmp_path / locked) in result.stderr) == (1, True)


def test_a_class_with_no_readable_image_is_refused(tmp_path):
    (fill(tmp_path, {"a": 3, "b": 3, "c": 1}) / "c" / "0.png").write_bytes(b"")
    with pytest.raises(OnnxFerryError, match="No image of 'c'"):
        load_data(tmp_path)


@needs_links
@pytest.mark.parametrize(
    ("link", "target"),
    [("a/up", ".."), ("a/top", "../.."), ("a/other", "../b"), ("all", "."), ("c", "a"), ("self", "self")],
)
def test_a_link_that_leads_back_is_named_and_passed_over(tmp_path, caplog, link, target):
    root = class_folders(tmp_path / "d", {"a": 5, "b": 6})
    (root / link).symlink_to(target)
    data = load_data(root)
    assert (data.labels, np.bincount(data.split("all").targets).tolist()) == (("a", "b"), [5, 6])
    assert str(root / link) in caplog.text


@needs_links
def test_a_class_may_be_a_link_to_elsewhere_but_not_to_nothing(tmp_path):
    fill(tmp_path, {"d/a": 5, "drive/b": 6})
    (tmp_path / "d" / "b").symlink_to(tmp_path / "drive" / "b")
    assert load_data(tmp_path / "d").labels == ("a", "b")
    shutil.rmtree(tmp_path / "drive")
    with pytest.raises(OnnxFerryError, match="Cannot read"):
        load_data(tmp_path / "d")
