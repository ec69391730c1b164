"""A camera's frames: arrays in either order of colours, which are resized without a copy of the whole."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from onnxferry.arrays import Pixels
from onnxferry.errors import ImageError

_STRIP_PIXELS = 2**16


@dataclass(frozen=True)
class Frame:
    pixels: Pixels
    """[H, W, 3], or [H, W, 4] with alpha last. It may be any view."""
    channel_order: str

    @property
    def is_opaque(self) -> bool:
        return self.pixels.shape[2] == 3 or bool(self.pixels[..., 3].min(initial=255) == 255)

    def image(self, rows: slice = slice(None), keeps_alpha: bool = True) -> Image.Image:
        pixels = np.ascontiguousarray(self.pixels[rows])
        if not pixels.size:
            raise ImageError("it has no pixels")
        fourth = ("A" if keeps_alpha else "X") * (pixels.shape[2] == 4)
        mode, stored = "RGBA" if fourth == "A" else "RGB", self.channel_order.upper() + fourth
        return Image.frombytes(mode, pixels.shape[1::-1], pixels.data, "raw", stored)


@dataclass(frozen=True)
class StripResizer:
    """Resizes an opaque frame to the very pixels that Pillow makes of its image, once that is reduced by `factor`."""

    frame: Frame
    mode: str
    factor: int

    @property
    def height(self) -> int:
        return math.ceil(len(self.frame.pixels) / self.factor)

    @property
    def width(self) -> int:
        return math.ceil(len(self.frame.pixels[0]) / self.factor)

    def resize(
        self, size: tuple[int, int], resample: Image.Resampling, box: tuple[float, float, float, float] | None = None
    ) -> Image.Image:
        """Across first and then down, as Pillow goes."""
        left, top, right, bottom = box or (0, 0, self.width, self.height)
        narrow, step = Image.new(self.mode, (size[0], self.height)), max(1, _STRIP_PIXELS // self.width)
        for row in range(0, self.height, step):
            strip = self.frame.image(slice(row * self.factor, (row + step) * self.factor), keeps_alpha=False)
            strip = strip.reduce(self.factor) if self.factor > 1 else strip
            strip = strip if strip.mode == self.mode else strip.convert(self.mode)
            narrow.paste(strip.resize((size[0], strip.height), resample, (left, 0, right, strip.height)), (0, row))
        return narrow.resize(size, resample, (0, top, size[0], bottom))
