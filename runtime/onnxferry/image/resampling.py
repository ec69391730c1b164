"""Resample an array by Pillow's arithmetic. On x86-64, fast_image_resize does it several times as fast."""

import math
from functools import cache
from importlib.util import find_spec

import numpy as np
from PIL import Image

from onnxferry.arrays import Pixels

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

_FILTERS = {
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "catmull_rom",
    Image.Resampling.LANCZOS: "lanczos3",
}
# In output pixels, each way. Nearest breaks ties by where the picture starts, so it needs all of it.
_REACH = {Image.Resampling.BILINEAR: 1, Image.Resampling.BICUBIC: 2, Image.Resampling.LANCZOS: 3}


def span_read(
    start: float, stop: float, outputs: int, length: int, method: Image.Resampling
) -> tuple[slice, float, float]:
    """Along one side, the pixels that resampling from `start` to `stop` reads, and those two within them."""
    start, stop = np.array([start, stop], np.float32).tolist()  # As Pillow keeps them.
    reach = _REACH.get(method, length) * max(1, (stop - start) / outputs) + 1
    first = max(0, math.floor(start - reach))
    return slice(first, min(length, math.ceil(stop + reach))), start - first, stop - first


def packed(pixels: Pixels) -> Pixels:
    """As `ascontiguousarray`, which is slow on a view that mirrors, skips or swaps within a row."""
    if pixels.strides[1:] == (pixels.shape[2], 1):
        return np.ascontiguousarray(pixels)
    return np.stack([*pixels.transpose(2, 0, 1)], axis=2, out=np.empty(pixels.shape, np.uint8))


def resampled(pixels: Pixels, size: tuple[int, int], method: Image.Resampling, box: Box) -> Pixels:
    """From [H, W, C] to `size`, which is the width and then the height. A fourth channel is dropped."""
    if method in _FILTERS and _has_fast_resizer():
        return _by_fast_resizer(pixels, size, _FILTERS[method], box)[..., :3]
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3])
    return np.atleast_3d(np.asarray(image.resize(size, method, box)))


@cache
def _has_fast_resizer() -> bool:
    """It has no wheels for most Arm systems."""
    return find_spec("cykooz_resizer") is not None


def _by_fast_resizer(pixels: Pixels, size: tuple[int, int], filter_name: str, box: Box) -> Pixels:
    from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

    height, width, channels = pixels.shape
    kind, (left, top, right, bottom) = {1: PixelType.U8, 3: PixelType.U8x3, 4: PixelType.U8x4}[channels], box
    method = ResizeAlg.convolution(FilterType[filter_name])
    options = ResizeOptions(method, use_alpha=False, crop_box=CropBox(left, top, right - left, bottom - top))
    result = ImageData(*size, kind)
    Resizer().resize(ImageData(width, height, kind, packed(pixels).tobytes()), result, options)
    return np.frombuffer(result.get_buffer(), np.uint8).reshape(size[1], size[0], channels)
