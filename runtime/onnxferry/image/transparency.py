"""Put a picture that has transparency on a background against which it stays visible."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from onnxferry.arrays import Pixels

ON_BLACK = "onnxferry.on_black"
"""The key in `Image.info` that marks a picture that was put on black."""

_STRIP_PIXELS = 2**18
_SAMPLE_SIDE = 48
_LEAST_SAMPLE = 32
_PALE = 200
_NEARLY_WHITE = 243
_DARKEST_FRINGE = 168  # On white, where a pale stroke's edge was blended with hidden black.
_LUMA = np.array([299, 587, 114])


def opaque(image: Image.Image, pale_on_black: bool = True) -> Image.Image:
    """`image` as grey or RGB. Without `pale_on_black`, only a drawing in pure white goes on black."""
    if not image.has_transparency_data:
        if image.mode in ("L", "RGB"):
            return image
        return image.convert("L" if image.mode == "1" else "RGB")
    page = _pasted(image, Image.new("RGB", image.size, "white"))
    if _vanishes(image, page, pale_on_black):
        page.info[ON_BLACK] = True
        page.paste("black", (0, 0, *page.size))
        return _pasted(image, page)
    return page


def _vanishes(image: Image.Image, on_white: Image.Image, if_pale: bool) -> bool:
    """The tests on samples come first, to spare other pictures a full pass."""
    darkest = _DARKEST_FRINGE if if_pale else 255
    if not _is_light(_sample(on_white), darkest):
        return False
    is_ink = _is_pale_ink(_visible(image)) if if_pale else any(s.convert("RGBA").getbbox() for _, s in _strips(image))
    return is_ink and all(_is_light(strip, darkest) for _, strip in _strips(on_white))


def _pasted(image: Image.Image, page: Image.Image) -> Image.Image:
    for top, strip in [(0, image)] if image.mode == "RGBA" else _strips(image):
        layer = strip if strip.mode == "RGBA" else strip.convert("RGBA")
        page.paste(layer, (0, top), layer)
    return page


def _strips(image: Image.Image) -> Iterator[tuple[int, Image.Image]]:
    """Each strip's top and its pixels, so that no conversion copies the whole of a large picture."""
    rows = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        yield top, image if rows >= image.height else image.crop((0, top, image.width, min(top + rows, image.height)))


def _sample(image: Image.Image) -> Image.Image:
    """A grid of pixels. Averaging would mix the hidden colours in."""
    if image.width * image.height <= _SAMPLE_SIDE**2:
        return image
    return image.resize((_SAMPLE_SIDE, _SAMPLE_SIDE), Image.Resampling.NEAREST)


def _is_light(page: Image.Image, darkest: int) -> bool:
    return not any(page.convert("L").histogram()[:darkest])


def _visible(image: Image.Image) -> Pixels:
    """A sample of the pixels that show, as [N, 4]. None if all are equally opaque, for then nothing is drawn."""
    pixels = np.asarray(_sample(image).convert("RGBA")).reshape(-1, 4)
    alpha = pixels[:, 3]
    if alpha.min() == alpha.max() > 0:
        return pixels[:0]
    if np.count_nonzero(alpha) >= _LEAST_SAMPLE:
        return pixels.compress(alpha > 0, axis=0)
    found = []
    for _, strip in _strips(image):  # Fine lines slip through the grid.
        pixels = np.asarray(strip.convert("RGBA")).reshape(-1, 4)
        shown = np.flatnonzero(pixels[:, 3])
        found.append(pixels[shown[:: 1 + len(shown) // _SAMPLE_SIDE**2]])
    return np.concatenate(found)


def _is_pale_ink(pixels: Pixels) -> bool:
    """Whether `pixels` are of one pale tint, where a photo of a pale object has shading."""
    if not len(pixels):
        return False
    luma, alpha = (pixels[:, :3] @ _LUMA + 500) // 1000, pixels[:, 3]
    # Resizing either stains a stroke's edge with the hidden colour, or overshoots in its core.
    for share in (0.98, 0.3):
        solid = alpha >= share * alpha.max()
        levels = np.sort(luma[solid])
        shadow, tint, highlight = (levels[len(levels) * percent // 100] for percent in (2, 50, 90))
        if tint >= _PALE and shadow >= min(tint - 6, _NEARLY_WHITE) and highlight - tint <= 16:
            # A strong colour such as yellow is light too, but shows on white.
            return bool(tint >= 230 or np.median(pixels[solid, :3].min(axis=1)) >= 128)
    return False
