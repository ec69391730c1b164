"""Generated pictures with the broad shapes and fine grain of photos."""

import numpy as np
from PIL import Image, ImageEnhance

from onnxferry import Preprocessing
from support import noise, save


def scene(*seed, size=(80, 64)):
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 9, 30)]
    mixed = sum(
        w * np.asarray(each.resize(size, Image.Resampling.BICUBIC))
        for w, each in zip((0.5, 0.3, 0.2), layers, strict=True)
    )
    return Image.fromarray(mixed.astype(np.uint8))


ALTERATIONS = {
    "resized": lambda image: image.resize((image.width * 2 // 3, image.height * 2 // 3)),
    "recompressed": lambda image: image,
    "cropped": lambda image: image.crop((3, 2, image.width - 1, image.height - 2)),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.25),
}


def scene_folders(root, count, seed=0, classes=("a", "b")):
    """The label says nothing about the picture, so a model can only learn these by heart."""
    for index, label in enumerate(classes):
        for number in range(count):
            save(root / label / f"{number}.png", scene(seed, index, number))
    return root


COLOURS = {"red": (220, 20, 20), "green": (20, 220, 20), "blue": (20, 20, 220)}


def swatch(colour, seed=0):
    return (np.random.default_rng([seed, *COLOURS[colour]]).integers(-20, 20, (8, 8, 3)) + COLOURS[colour]).astype(
        np.uint8
    )


def colour_folders(root, count, seed=0):
    for colour in COLOURS:
        for number in range(count):
            save(root / colour / f"{number}.png", swatch(colour, 1000 * seed + number))
    return root


RGB = Preprocessing((24, 32))

SMOOTH = Image.fromarray(noise(3, 4, 3)).resize((64, 48), Image.Resampling.BICUBIC)


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int))


def fill(root, folders):
    for index, (folder, count) in enumerate(folders.items()):
        for number in range(count):
            save(root / folder / f"{number}.png", noise(8, 8, seed=[index, number]))
    return root
