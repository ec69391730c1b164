"""How many altered copies of the photos are found, and how many distinct images are taken for copies."""

import io
import time
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from figures.workbench import Workbench, print_header, print_row
from onnxferry.data.fingerprints import FINGERPRINT, near_copy_pairs
from onnxferry.data.near_copies import thumbnail
from onnxferry.image.decoding import decode


def _recompressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=20)
    return Image.open(file)


def _cropped(share: float) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.crop(tuple(np.multiply(image.size * 2, [share, share, 1 - share, 1 - share])))


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Half the size": lambda image: image.reduce(2),
    "JPEG quality 20": _recompressed,
    "30% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "Mirrored": ImageOps.mirror,
    "5% off each side": _cropped(0.05),
    "10% off each side": _cropped(0.1),
}


def report(bench: Workbench) -> None:
    photos = [decode(path, 256) for path in bench.data("flowers").test.images]
    count = len(photos)
    print_header("Copy", "Found", "Other pairs")
    for name, alter in ALTERATIONS.items():
        pictures = enumerate((*photos, *map(alter, photos)))
        rows = [(b"%06d" % number, thumbnail(each), False, count) for number, each in pictures]
        pairs = np.unique(near_copy_pairs(np.array(rows, FINGERPRINT)), axis=0)
        is_right = pairs[:, 1] == pairs[:, 0] + count
        print_row(name, f"{is_right.sum() / count:.0%}", np.sum(~is_right))
    print_header("Set", "Images", "Pairs", "Seconds")
    for name in ("mnist", "fashion-mnist"):
        fingerprints = bench.data(name).split("all").identities.fingerprints
        start = time.perf_counter()
        pairs = near_copy_pairs(fingerprints)
        print_row(name, f"{len(fingerprints):,}", len(pairs), f"{time.perf_counter() - start:.1f}")
