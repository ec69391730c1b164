"""Data sets as Kaggle, Roboflow and Hugging Face give them. Each holds the same pictures."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from support import cli, noise, save

from onnxferry import OnnxFerryError
from onnxferry.data import load_data

ROWS = [
    ("test" if n % 4 == 0 else "train", label, f"{n}{label[0]}", n) for label in ("cat", "big_dog") for n in range(12)
]
PIXELS = {name: noise(8, 8, seed=[number, len(label)]) for _, label, name, number in ROWS}


def write_lists(root, place, file, header, line):
    for split, label, name, _ in ROWS:
        save(root / place.format(split=split) / f"{name}.png", PIXELS[name])
        path = root / file.format(split=split)
        text = line.format(name=name, label=label, cat=int(label == "cat"), dog=int(label != "cat"))
        path.write_text((path.read_text() if path.exists() else header) + f"\n{text}")


def ids(root):
    write_lists(root, "{split}_images", "{split}.csv", "id_code,diagnosis", "{name},{label}")
    (root / "sample_submission.csv").write_text("id_code,diagnosis\n0c,big_dog")


def one_hot(root):
    write_lists(root, "{split}", "{split}/_classes.csv", "filename, cat, big_dog", "{name}.png, {cat}, {dog}")


def metadata(root):
    write_lists(root, "{split}", "{split}/metadata.csv", "file_name,label", "{name}.png,{label}")


def file_names(root):
    for split, label, name, number in ROWS:
        save(root / split / split / f"{label}.{number}.png", PIXELS[name])


def doubled(root):
    for split, label, name, _ in ROWS:
        save(root / f"seg_{split}" / f"seg_{split}" / label / f"{name}.png", PIXELS[name])


def pixels(root):
    root.mkdir()
    for wanted in ("train", "test"):
        lines = [["label", *(f"pixel{n}" for n in range(64))]]
        lines += [[label, *map(str, PIXELS[name].flat)] for split, label, name, _ in ROWS if split == wanted]
        (root / f"pets_{wanted}.csv").write_text("\n".join(map(",".join, lines)))


def found(data):
    """Each picture's label, and whether it is for testing."""
    pairs = set()
    for split in ("train", "validation", "test"):
        samples = data.split(split)
        for image, target in zip(samples.images, samples.targets, strict=True):
            content = np.asarray(Image.open(image) if isinstance(image, str) else image).tobytes()
            pairs.add((content, data.labels[target], split == "test"))
    return pairs


EXPECTED = {(PIXELS[name].tobytes(), label, split == "test") for split, label, name, _ in ROWS}


@pytest.mark.parametrize("layout", [ids, one_hot, metadata, file_names, doubled, pixels])
def test_each_layout_gives_the_same_data_also_in_a_zip(tmp_path, layout):
    layout(tmp_path / "pets")
    assert found(load_data(tmp_path / "pets")) == EXPECTED
    archives = [
        shutil.make_archive(tmp_path / "a", "zip", tmp_path, "pets"),
        shutil.make_archive(tmp_path / "b", "zip", tmp_path / "pets"),
    ]
    before = sorted(tmp_path.rglob("*"))
    assert [found(load_data(archive)) for archive in archives] == [EXPECTED] * 2
    assert sorted(tmp_path.rglob("*")) == before


def test_an_id_in_two_folders_is_settled_by_the_lists_name_or_refused(tmp_path):
    ids(tmp_path)
    shutil.copytree(tmp_path / "train_images", tmp_path / "masks")
    assert all("train_images" in path for path in load_data(tmp_path / "train.csv").train.images)
    assert len(load_data((tmp_path / "train.csv").rename(tmp_path / "labels.csv")).split("all")) == 18  # Mere copies.
    next((tmp_path / "masks").iterdir()).write_bytes(b"another")
    with pytest.raises(OnnxFerryError, match="could be those in 'masks', 'train_images'"):
        load_data(tmp_path / "labels.csv")


@pytest.mark.parametrize("name", ["HAM_metadata.csv", "Book1.csv"])
def test_a_list_of_any_name_labels_images_that_come_in_parts(tmp_path, name):
    ids(tmp_path)
    (tmp_path / "train.csv").rename(tmp_path / name)
    (tmp_path / "test.csv").unlink()
    first, second = (tmp_path / "train_images").rename(tmp_path / "HAM_images_part_1"), tmp_path / "HAM_images_part_2"
    second.mkdir()
    for path in sorted(first.iterdir())[::2]:
        path.rename(second / path.name)
    assert {row[:2] for row in found(load_data(tmp_path))} == {row[:2] for row in EXPECTED if not row[2]}


def test_a_file_of_pixels_alone_is_passed_over(tmp_path):
    rows = [" ".join(map(str, np.random.default_rng(seed).integers(0, 256, 144))) for seed in range(12)]
    (tmp_path / "train.csv").write_text("emotion,pixels\n" + "\n".join(f"{n % 2},{row}" for n, row in enumerate(rows)))
    (tmp_path / "test.csv").write_text("pixels\n" + "\n".join(rows))
    assert len(load_data(tmp_path).split("all")) == 12


def test_class_folders_come_before_a_list_beside_them(tmp_path):
    doubled(tmp_path)
    (tmp_path / "test_predictions.csv").write_text("path,label\nseg_test/seg_test/cat/0c.png,big_dog")
    assert found(load_data(tmp_path)) == EXPECTED


def test_a_cameras_names_are_no_classes(tmp_path):
    for number, image in enumerate(PIXELS.values()):
        save(tmp_path / "holiday" / f"{'IMG' if number % 2 else 'DSC'}_{number}.png", image)
    assert load_data(tmp_path / "holiday").labels == ("holiday",)


@pytest.mark.parametrize("row", ["cat," + "1," * 62 + "1", "cat," + "1," * 63 + "256", "cat," + "1," * 63 + "x"])
def test_a_bad_row_of_pixels_is_named(tmp_path, row):
    pixels(tmp_path / "pets")
    path = tmp_path / "pets" / "pets_test.csv"
    path.write_text(f"{path.read_text()}\n{row}")
    with pytest.raises(OnnxFerryError, match="line 8 is not"):
        load_data(path)


@pytest.mark.parametrize("name", ["../out.png", "/out.png", "a\\..\\..\\out.png", "C:out.png", "bomb"])
def test_a_zip_writes_nothing_outside_the_cache_and_stays_within_limits(tmp_path, monkeypatch, name):
    monkeypatch.setenv("ONNXFERRY_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, b"0")
        archive.getinfo(name).file_size = 2**31 - 9 if name == "bomb" else 1
    with pytest.raises(OnnxFerryError, match="limits" if name == "bomb" else "leads outside"):
        load_data(tmp_path / "a.zip")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.zip"]


def test_inspect_shows_what_was_found_and_what_is_wrong(tmp_path):
    doubled(tmp_path)
    cats = tmp_path / "seg_train" / "seg_train" / "cat"
    (cats / "broken.png").write_text("no picture")
    shutil.copy(cats / "1c.png", cats / "copy.png")
    shutil.copy(cats / "2c.png", cats.with_name("big_dog") / "both.png")
    result = cli("inspect", tmp_path, "--json")
    report = json.loads(result.stdout)
    assert "a folder for each split and class; 2 classes ('big_dog', 'cat');" in result.stderr
    assert (report["splits"]["test"], len(report["conflicts"]), len(report["unreadable"])) == (6, 1, 1)
    assert ["seg_train/seg_train/cat/1c.png", "seg_train/seg_train/cat/copy.png"] in report["near_copies"]
    assert "broken.png" in cli("inspect", tmp_path).stdout
