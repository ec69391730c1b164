"""Images as data addresses, so that the page needs no other file."""

import base64
import io

import matplotlib
import numpy as np
from PIL import Image

from onnxferry.arrays import Floats, Pixels
from onnxferry.image.decoding import ImageSource, decode, from_array
from onnxferry.image.preprocessing import Preprocessing

_SIDE = 256
_LARGEST_LOSSLESS_SIDE = 64


def data_address(pixels: Pixels) -> str:
    image, file = from_array(pixels), io.BytesIO()
    format_name = "png" if max(image.size) <= _LARGEST_LOSSLESS_SIDE else "jpeg"
    image.thumbnail((_SIDE, _SIDE))
    image.save(file, format_name, quality=70)
    return f"data:image/{format_name};base64,{base64.b64encode(file.getvalue()).decode()}"


def whole_picture(source: ImageSource, preprocessing: Preprocessing) -> Pixels:
    """Neither cropped nor stretched, so that a person can judge its label."""
    return np.asarray(decode(source, _SIDE, preprocessing.white_level, preprocessing.pale_on_black))


def heat_key() -> str:
    ramp = np.linspace(0, 1, 64, dtype=np.float32)[None].repeat(4, axis=0)
    return data_address(with_heat(np.full((4, 64, 1), 128, np.uint8), ramp))


def with_heat(pixels: Pixels, heat: Floats) -> Pixels:
    """The image in grey, coloured where `heat` is high."""
    grey = from_array(pixels).convert("L").convert("RGB")
    scale = _SIDE / max(grey.size)
    size = (max(1, round(grey.width * scale)), max(1, round(grey.height * scale)))
    smooth = np.asarray(Image.fromarray(heat).resize(size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours, opacity = (
        matplotlib.colormaps["inferno"](0.25 + 0.75 * smooth, bytes=True)[..., :3],
        0.8 * smooth[..., None] ** 0.6,
    )
    backdrop = np.asarray(grey.resize(size, Image.Resampling.NEAREST))
    return np.asarray(0.7 * backdrop * (1 - opacity) + colours * opacity, np.uint8)


def as_grey(plane: Floats) -> Pixels:
    return np.asarray(255 * (plane - plane.min()) / max(np.ptp(plane), 1e-12), np.uint8)[..., None]
