"""A camera's frames: arrays in either order of colours, which are resized without a copy of the whole."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from onnxferry.arrays import Pixels
from onnxferry.errors import ImageError
from onnxferry.image.resampling import Box, packed, resampled, span_read

_STRIP_PIXELS = 2**17


@dataclass(frozen=True)
class Frame:
    pixels: Pixels
    """[H, W, 3], or [H, W, 4] with alpha last. It may be any view. Only `resize` takes a grey [H, W, 1]."""
    channel_order: str = "rgb"

    @property
    def height(self) -> int:
        return len(self.pixels)

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def is_opaque(self) -> bool:
        if self.pixels.shape[2] == 3:
            return True
        # Alpha is a pixel's top byte, and whole words are several times as fast to search.
        return all(packed(self.pixels[rows]).view("<u4").min() >= 255 << 24 for rows in self._strips())

    def image(self, rows: slice = slice(None), keeps_alpha: bool = True) -> Image.Image:
        pixels = packed(self.pixels[rows])
        if not pixels.size:
            raise ImageError("it has no pixels")
        fourth = ("A" if keeps_alpha else "X") * (pixels.shape[2] == 4)
        mode, stored = "RGBA" if fourth == "A" else "RGB", self.channel_order.upper() + fourth
        return Image.frombytes(mode, pixels.shape[1::-1], pixels.data, "raw", stored)

    def reduced(self, factor: int, mode: str) -> Image.Image:
        """The pixels of `image().reduce(factor).convert(mode)`, for an opaque frame."""
        reduced = Image.new(mode, (math.ceil(self.width / factor), math.ceil(self.height / factor)))
        for rows in self._strips(factor):
            reduced.paste(self.image(rows, keeps_alpha=False).reduce(factor), (0, rows.start // factor))
        return reduced

    def resize(self, size: tuple[int, int], method: Image.Resampling, box: Box | None = None) -> Image.Image:
        """For an opaque frame. It goes across first and then down, so as to round as Pillow does."""
        left, top, right, bottom = box or (0, 0, self.width, self.height)
        across, left, right = span_read(left, right, size[0], self.width, method)
        down, top, bottom = span_read(top, bottom, size[1], self.height, method)
        part = Frame(self.pixels[down, across])
        strips = (part.pixels[rows] for rows in part._strips())
        narrow = np.concatenate(
            [resampled(strip, (size[0], len(strip)), method, (left, 0, right, len(strip))) for strip in strips]
        )
        pixels = resampled(narrow, size, method, (0, top, size[0], bottom))
        return Image.fromarray(pixels[..., 0]) if pixels.shape[2] == 1 else Frame(pixels, self.channel_order).image()

    def _strips(self, multiple: int = 1) -> list[slice]:
        step = multiple * max(1, _STRIP_PIXELS // (multiple * self.width))
        return [slice(top, top + step) for top in range(0, self.height, step)]
