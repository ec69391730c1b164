"""Generated pictures in the manner of screenshots and photos, as stand-ins for real ones of the wrong kind."""

import numpy as np
from PIL import Image

from onnxferry.arrays import Pixels

_SIDES = (60, 130)


def page(random: np.random.Generator) -> Pixels:
    """Panels, pictures and lines of text on a plain ground."""
    paper = np.full(3, random.choice([255, 245, 30]))
    canvas = np.tile(paper.astype(np.uint8), (*random.integers(*_SIDES, 2), 1))
    for _ in range(random.integers(2, 9)):
        block, kind = _block(canvas, random), random.random()
        if kind < 0.3:
            block[:] = (paper + random.normal(0, 15)).clip(0, 255) if kind < 0.1 else random.integers(0, 256, 3)
        elif kind < 0.42:
            block[:] = _texture(block, random)
        else:
            for line in block[:: random.integers(2, 7)]:
                letters = line[: random.integers(1, len(line) + 1)]
                letters[:] = letters + (255 - paper - letters) * random.random((len(letters), 1))
    for edge in (canvas, canvas[::-1], canvas.swapaxes(0, 1)):  # A header, a footer and a side bar.
        if random.random() < (0.6 if edge is canvas else 0.2):
            edge[: round(len(edge) * random.uniform(0.04, 0.25))] = random.integers(0, 256, 3)
    return canvas


def collage(random: np.random.Generator) -> Pixels:
    """Textured discs of all sizes on top of each other, which have the statistics of a photo."""
    canvas = np.empty((*random.integers(*_SIDES, 2), 3), np.uint8)
    canvas[:] = _texture(canvas, random)
    for _ in range(random.integers(1, 8)):
        block = _block(canvas, random)
        down, across = (np.linspace(-1, 1, side) ** 2 for side in block.shape[:2])
        np.copyto(block, _texture(block, random), where=(down[:, None] + across < 1)[..., None])
    return canvas


def _block(canvas: Pixels, random: np.random.Generator) -> Pixels:
    """A view of a part that is not empty, and often reaches an edge."""
    (top, bottom), (left, right) = (
        np.sort(random.integers(-side // 5, side * 6 // 5, 2)).clip(0, side - 1) for side in canvas.shape[:2]
    )
    return canvas[top : bottom + 1, left : right + 1]


def _texture(like: Pixels, random: np.random.Generator) -> Pixels:
    grain = random.normal(0, random.uniform(5, 60), (*random.integers(2, 24, 2), 1))
    coarse = Image.fromarray((random.uniform(0, 255, 3) + grain).clip(0, 255).astype(np.uint8))
    return np.asarray(coarse.resize((like.shape[1], like.shape[0]), Image.Resampling.BILINEAR))
