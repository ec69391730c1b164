"""Scale 16-bit pictures to 8 bits. Cameras and scanners often fill only the low 10 or 12 of them."""

import re
import sys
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
_SIXTEEN_BIT_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")


def white_level_of_set(brightest: int) -> int:
    """The level that stands for white in a data set whose 16-bit pictures reach `brightest`."""
    return _top_of_range(brightest, _DEPTHS_OF_A_SET)


def load_eight_bit(image: Image.Image, white_level: int | None) -> Image.Image:
    """Load `image`. With no `white_level`, a 16-bit picture's own highest level tells how many bits it uses."""
    if (levels := _colour_levels(image, white_level)) is not None:
        colour = _scaled(levels[..., :3], white_level)
        if image.mode == "RGBA":
            colour.putalpha(_scaled(levels[..., 3], None))
        return colour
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


def _scaled(levels: NDArray[Any], white_level: int | None) -> Image.Image:
    brightest = int(levels.max())
    # A picture that is brighter than the model's white has more bits than those that it was trained on.
    if white_level is None or brightest > 2 * white_level:
        white_level = _top_of_range(brightest, _DEPTHS_OF_A_PICTURE)
    table = (np.arange(FULL_RANGE + 1) * 256 // (white_level + 1)).clip(max=255).astype(np.uint8)
    image = Image.fromarray(table[levels])
    image.info[BRIGHTEST] = brightest
    return image


def _colour_levels(image: Image.Image, white_level: int | None) -> NDArray[np.uint16] | None:
    """The levels of an unread 16-bit colour file. Pillow keeps only their high bytes, so it reads the file twice."""
    if white_level == FULL_RANGE or not isinstance(image, ImageFile.ImageFile) or "transparency" in image.info:
        return None
    swapped = list(map(_with_bytes_swapped, image.tile))
    if image.fp is None or swapped == image.tile:
        return None
    twin = Image.open(image.fp, formats=[str(image.format)])
    twin.tile = swapped
    low = np.asarray(twin)
    return np.asarray(image).astype(np.uint16) << 8 | low


def _with_bytes_swapped(tile: Any) -> Any:
    raw_mode, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    match = _SIXTEEN_BIT_COLOUR.fullmatch(str(raw_mode))
    if match is None:
        return tile
    order = sys.byteorder[0].upper() if match[2] == "N" else match[2]
    other = match[1] + ("B" if order == "L" else "L")
    return tile._replace(args=(other, *rest) if rest else other)
