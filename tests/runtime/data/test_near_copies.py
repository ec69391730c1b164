import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import noise, save
from support.pictures import ALTERATIONS, scene, scene_folders

from onnxferry.data import load_data
from onnxferry.data.dataset import SPLITS
from onnxferry.data.near_copies import near_copies, thumbnail, thumbnails


def split_of(data):
    return {Path(name).relative_to(data.name): split for split in SPLITS for name in data.split(split).images}


def pairs_among(pictures, is_tiny=False):
    count = len(pictures)
    return near_copies(np.stack(pictures), np.full(count, 100), np.full(count, is_tiny)).tolist()


def test_altered_copies_stay_in_one_split_whatever_their_names(tmp_path):
    original_of, names = {}, iter(np.random.default_rng(0).permutation(200))
    for number in range(40):
        for alter in [*ALTERATIONS.values(), lambda image: image]:
            path = Path("ab"[number % 2], f"{next(names)}.jpg")
            save(tmp_path / path, alter(scene(number)), "JPEG", quality=40 + len(original_of) % 5 * 10)
            original_of[path] = number
    found = {(original_of[path], split) for path, split in split_of(load_data(tmp_path)).items()}
    assert len(found) == 40
    assert {split for _, split in found} == set(SPLITS)


def test_mirrored_and_turned_copies_stay_in_one_split(tmp_path):
    for number in range(28):
        for way, image in enumerate([scene(number), scene(number).transpose(number % 7)]):
            save(tmp_path / "ab"[number % 2] / f"{number}.{way}.jpg", image, "JPEG")
    everything = load_data(tmp_path).split("all")
    numbers = [Path(name).name.partition(".")[0] for name in everything.images]
    assert (
        len(set(everything.identities.families))
        == len(set(zip(numbers, everything.identities.families, strict=True)))
        == 28
    )


def test_a_near_copy_of_a_given_test_image_is_not_trained_on(tmp_path):
    scene_folders(tmp_path / "train", 10)
    scene_folders(tmp_path / "test", 3, seed=1)
    save(tmp_path / "train" / "a" / "leak.jpg", ALTERATIONS["cropped"](scene(1, 0, 0)), "JPEG")
    found = split_of(data := load_data(tmp_path))
    assert (len(found), Path("train/a/leak.jpg") in found) == (26, False)
    assert (data.names_of(data.leaks), len(data.copies)) == (["train/a/leak.jpg"], 2)


def test_copies_are_found_among_more_pictures_than_are_compared_one_by_one():
    random = np.random.default_rng(0)
    coarse = random.integers(0, 256, (9000, 6, 6), np.uint8)
    pictures = list(thumbnails(coarse))
    copies = [
        thumbnail(Image.fromarray(each).resize((90, 90), Image.Resampling.BILINEAR).crop((1, 2, 90, 89)))
        for each in coarse[:100]
    ]
    pairs = pairs_among(pictures + copies)
    assert sum([row, 9000 + row] in pairs for row in range(100)) >= 98
    assert len(pairs) <= 100


def test_pictures_from_a_fixed_camera_are_not_copies_of_each_other():
    backdrop = np.asarray(scene(0)) // 2
    assert pairs_among([thumbnail(Image.fromarray(backdrop + noise(64, 80, 3, seed=n) // 6)) for n in range(60)]) == []


def test_distinct_small_products_and_blank_pictures_are_not_merged(sample):
    blanks = [np.zeros((16, 16), np.uint8)] * 3
    assert pairs_among([*thumbnails(sample.test.images[:500, ..., 0]), *blanks], is_tiny=True) == []


@pytest.mark.parametrize("seed", range(4))
def test_adding_a_photo_moves_few_others(tmp_path, seed):
    before = split_of(load_data(scene_folders(tmp_path / "old", 42)))
    save(shutil.copytree(tmp_path / "old", tmp_path / "new") / "a" / "added.png", scene(9, seed))
    after = split_of(load_data(tmp_path / "new"))
    assert sum(after[path] != split for path, split in before.items()) <= 3


def test_straight_scratches_on_different_surfaces_are_not_copies():
    def surface(number):
        image = 60 + noise(64, 64, seed=number) // 16
        image[4 + number // 2 * 4 :][:5] += 120
        return Image.fromarray(image)

    scratches = [thumbnail(surface(number)) for number in range(24)]
    assert pairs_among([*scratches, *(thumbnail(scene(number)) for number in range(40))]) == []


def test_different_garments_side_by_side_are_not_copies(sample, tmp_path):
    images = np.random.default_rng(0).permutation(sample.train.images[np.isin(sample.train.targets, (1, 7, 8)), ..., 0])
    for number in range(600):
        save(tmp_path / "ab"[number % 2] / f"{number}.png", np.hstack(images[2 * number : 2 * number + 2]))
    assert len(load_data(tmp_path).copies) == 0
