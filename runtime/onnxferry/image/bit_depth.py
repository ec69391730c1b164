"""Scale 16-bit pictures to 8 bits. Cameras and scanners often fill only the low 10 or 12 of them."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from onnxferry.errors import ImageError

FULL_RANGE = 2**16 - 1
BRIGHTEST = "onnxferry.brightest"
"""The key in `Image.info` under which a 16-bit picture keeps its highest level."""

_DEPTHS_OF_A_SET = (8, 10, 12, 14, 16)
_DEPTHS_OF_A_PICTURE = (8, 10, 12, 16)  # One that stays below a quarter of the range may only be dark.
_STRIP_PIXELS = 2**18
_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


def white_level_of_set(peaks: NDArray[Any]) -> int | None:
    """The level that stands for white, given each picture's highest level, or 0 if it has only 8 bits."""
    peaks = np.sort(peaks[peaks > 0])
    if not len(peaks):
        return None
    # A few files from another camera, or with a hot pixel, must not darken all the rest.
    strays = min(len(peaks) // 10, max(2, len(peaks) // 50))
    usual = _top_of_range(int(peaks[-1 - strays]), _DEPTHS_OF_A_SET)
    return _top_of_range(int(peaks[peaks <= 8 * usual].max()), _DEPTHS_OF_A_SET)


def load_eight_bit(image: Image.Image, white_level: int | None) -> Image.Image:
    """Load `image`. With no `white_level`, a 16-bit picture's own highest level tells how many bits it uses."""
    if (low := _low_bytes(image, white_level)) is not None:
        return _scaled_colour(image, low, white_level)
    image.load()
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        levels = np.asarray(image)
        grey = _scaled(levels, white_level)
        if "transparency" in image.info:
            grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
        return grey
    if image.mode in ("I", "F"):
        raise ImageError("its 32-bit pixels have no set white level; save it with 8 or 16 bits")
    return image


def _top_of_range(brightest: int, depths: tuple[int, ...]) -> int:
    return next((1 << bits) - 1 for bits in depths if brightest < 1 << bits)


def _table(brightest: int, white_level: int | None) -> NDArray[np.uint8]:
    # A picture that is brighter than the model's white has more bits than those that it was trained on.
    if white_level is None or brightest > 2 * white_level:
        white_level = _top_of_range(brightest, _DEPTHS_OF_A_PICTURE)
    return (np.arange(FULL_RANGE + 1) * 256 // (white_level + 1)).clip(max=255).astype(np.uint8)


def _scaled(levels: NDArray[Any], white_level: int | None) -> Image.Image:
    brightest = int(levels.max())
    image = Image.fromarray(_table(brightest, white_level)[levels])
    image.info[BRIGHTEST] = brightest
    return image


def _scaled_colour(high: Image.Image, low: Image.Image, white_level: int | None) -> Image.Image:
    """Overwrites `low`, a strip at a time, so that a large picture needs no third copy."""
    peaks = np.array([(levels[..., :3].max(), levels[..., -1].max()) for _, levels in _strips(high, low)])
    brightest, most_opaque = peaks.max(axis=0).tolist()
    colour, alpha = _table(brightest, white_level), _table(most_opaque, None)
    for top, levels in _strips(high, low):
        pixels = colour[levels]
        pixels[..., 3:] = alpha[levels[..., 3:]]
        low.paste(Image.fromarray(pixels), (0, top))
    low.info = {BRIGHTEST: brightest}
    return low


def _strips(high: Image.Image, low: Image.Image) -> Iterator[tuple[int, NDArray[np.uint16]]]:
    """Each strip's top, and its 16-bit levels."""
    low.load()  # A TIFF may turn upright as it loads.
    rows = max(1, _STRIP_PIXELS // low.width)
    for top in range(0, low.height, rows):
        box = (0, top, low.width, min(top + rows, low.height))
        yield top, np.asarray(high.crop(box)).astype(np.uint16) << 8 | np.asarray(low.crop(box))


def _low_bytes(image: Image.Image, white_level: int | None) -> Image.Image | None:
    """The low bytes of an unread 16-bit colour file. Pillow keeps only the high ones, so it reads the file twice."""
    if white_level == FULL_RANGE or not isinstance(image, ImageFile.ImageFile) or "transparency" in image.info:
        return None
    swapped = list(map(_with_bytes_swapped, image.tile))
    if image.fp is None or swapped == image.tile:
        return None
    twin = Image.open(image.fp, formats=[str(image.format)])
    twin.tile = swapped
    return twin


def _with_bytes_swapped(tile: Any) -> Any:
    raw_mode, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    match = _SIXTEEN_BIT_COLOUR.fullmatch(str(raw_mode))
    if match is None:
        return tile
    order = sys.byteorder[0].upper() if match[2] == "N" else match[2]
    other = match[1] + ("B" if order == "L" else "L")
    return tile._replace(args=(other, *rest) if rest else other)
