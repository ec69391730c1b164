"""Generated images whose outputs, stored at export, show that a device gives the right answers."""

from functools import lru_cache

import numpy as np

from onnxferry.arrays import Floats, Pixels

PROBE_COUNT = 4


@lru_cache(maxsize=4)
def probe_images(shape: tuple[int, int, int]) -> Pixels:
    """Two crossing triangle waves for each probe and channel.

    Stored outputs depend on this formula, so it is part of the file format. It uses whole numbers
    alone, to give the same pixels in any language.
    """
    height, width, channels = shape
    n, y, x, c = np.ogrid[:PROBE_COUNT, :height, :width, :channels]
    down, across = 512 * y // height, 512 * x // width
    first = np.abs(((n + 1) * across + n * down + 85 * c) % 510 - 255)
    second = np.abs(((4 - n) * down + 128 * n + 170 * c) % 510 - 255)
    images: Pixels = np.asarray(first * second // 255, np.uint8)
    images.flags.writeable = False  # Every caller shares them.
    return images


def probe_error(found: Floats, expected: Floats, spread: float) -> float:
    """The largest difference, as a share of `spread`, the range that all the expected logits span."""
    if found.shape != expected.shape or not np.isfinite(found).all():
        return float("inf")
    return float(np.abs(found - expected).max() / max(spread, 1e-3))
