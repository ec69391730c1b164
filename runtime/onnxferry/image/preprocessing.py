"""From an image to the pixels that a model sees. Training, export and the runtime all use this."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image

from onnxferry.arrays import UINT8, Floats, Pixels
from onnxferry.errors import SettingError, require_choice
from onnxferry.image.bit_depth import FULL_RANGE
from onnxferry.image.centring.redraw import centre, is_light_on_dark
from onnxferry.image.decoding import MAX_IMAGE_SIDE, ImageSource, decode, shrink_factor
from onnxferry.image.frames import Frame
from onnxferry.image.resampling import Box

Resize = Literal["stretch", "pad", "crop"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos"]
Style = Literal["plain", "centred"]

CHANNEL_ORDERS = ("rgb", "bgr")
MAX_SIDE = 8192
LARGEST_SMALL_SIDE = 64
"""Pictures up to this size, such as digits and thumbnails, are treated unlike photos."""

_LARGE_PIXELS = 2**18


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes a model's input.

    `size` is (height, width). `mean` and `std` apply to pixels scaled to 0..1, and run inside the graph.
    `crop_fraction` is the share of the shorter side that `crop` keeps. `object_fraction` is the share of
    the frame that the `centred` style gives to the object. `white_level` is the value that is white in a 16-bit
    file, such as 1023 for 10 bits; with None, each picture's own brightest value tells. `pale_on_black` puts a
    pale drawing with a transparent background on black, where it would vanish on white. `crop_rounds_down`
    places a crop as transformers does, where torchvision rounds half a pixel to the even one.
    """

    size: tuple[int, int]
    channels: int = 3
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    resize: Resize = "stretch"
    interpolation: Interpolation = "bilinear"
    crop_fraction: float = 1.0
    style: Style = "plain"
    object_fraction: float = 20 / 28
    white_level: int | None = None
    pale_on_black: bool = True
    crop_rounds_down: bool = False

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Preprocessing":
        """Format version 1 lacks the last fields, and its models must get the pixels that they were trained on."""
        # The centred style redraws an object light on black, whatever its background.
        return cls(**{"white_level": FULL_RANGE, "pale_on_black": fields.get("style") == "centred", **fields})

    def __post_init__(self) -> None:
        if type(self.channels) is not int or self.channels not in (1, 3):
            raise SettingError(f"channels must be 1 (grey) or 3 (RGB), not {self.channels!r}.")
        object.__setattr__(self, "size", _checked_size(self.size))
        object.__setattr__(self, "mean", _per_channel("mean", self.mean, self.channels))
        object.__setattr__(self, "std", _per_channel("std", self.std, self.channels))
        if min(self.std) <= 0:
            raise SettingError(f"std must be above zero, not {self.std}.")
        require_choice("resize", self.resize, get_args(Resize))
        require_choice("interpolation", self.interpolation, get_args(Interpolation))
        require_choice("style", self.style, get_args(Style))
        for name in ("crop_fraction", "object_fraction"):
            fraction = getattr(self, name)
            if not isinstance(fraction, int | float) or not 0.05 <= fraction <= 1:
                raise SettingError(f"{name} must be between 0.05 and 1, not {fraction!r}.")
        if self.white_level is not None and not (type(self.white_level) is int and 0 < self.white_level <= FULL_RANGE):
            raise SettingError(f"white_level must be a whole number from 1 to {FULL_RANGE}, not {self.white_level!r}.")

    @property
    def shape(self) -> tuple[int, int, int]:
        """One input image's (height, width, channels)."""
        return (*self.size, self.channels)

    def apply(self, source: ImageSource, channel_order: str = "rgb") -> Pixels:
        """Decode and resize one image to uint8 [H, W, C]. `channel_order` is that of an array."""
        if channel_order != "rgb":
            require_choice("channel order", channel_order, CHANNEL_ORDERS)
        mode = "L" if self.channels == 1 else "RGB"
        if isinstance(source, np.ndarray) and source.dtype == UINT8:
            pixels = source[..., None] if source.ndim == 2 else source
            in_rgb = pixels[..., ::-1] if channel_order == "bgr" and pixels.ndim == 3 else pixels
            if self._needs_nothing(in_rgb):
                return in_rgb if in_rgb is pixels else in_rgb.copy()
            # Four channels with no word on their order are more likely OpenCV's than not.
            if pixels.shape[2:] == (3,) or (pixels.shape[2:] == (4,) and channel_order == "bgr"):
                source = Frame(pixels, channel_order)
        shortest_side = math.ceil(1.25 * max(self.size) / self.crop_fraction)
        if isinstance(source, Frame) and self.style == "plain" and self._is_large(source) and source.is_opaque:
            factor = shrink_factor(source.pixels.shape[:2], shortest_side)
            picture = source if (factor, mode) == (1, "RGB") else source.reduced(factor, mode)
            return np.asarray(self._resized(picture)).reshape(self.shape)
        image = decode(source, shortest_side, self.white_level, self.pale_on_black)
        if image.mode != mode:
            image = image.convert(mode)
        if image.size == self.size[::-1] and self._needs_nothing(pixels := np.asarray(image).reshape(self.shape)):
            return pixels
        image = centre(image, self.size, self.object_fraction) if self.style == "centred" else self._resized(image)
        return np.asarray(image).reshape(self.shape)

    def normalise(self, batch: Pixels) -> Floats:
        """The float [N, C, H, W] batch that the PyTorch model takes."""
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return np.ascontiguousarray(((batch / np.float32(255) - mean) / std).transpose(0, 3, 1, 2))

    def _needs_nothing(self, pixels: Pixels) -> bool:
        if pixels.shape != (*self.size, self.channels):
            return False
        if self.style == "centred":
            return is_light_on_dark(pixels)
        return self.resize != "crop" or self.crop_fraction == 1

    def _is_large(self, image: Image.Image | Frame) -> bool:
        """Whether strips save time and memory."""
        is_readable = max(image.width, image.height) <= MAX_IMAGE_SIDE
        return image.width * image.height > _LARGE_PIXELS and image.width >= 2 * self.size[1] and is_readable

    def _resized(self, image: Image.Image | Frame) -> Image.Image:
        if isinstance(image, Image.Image) and self._is_large(image):
            image = Frame(np.atleast_3d(np.asarray(image)))
        height, width = self.size
        resample = Image.Resampling[self.interpolation.upper()]
        if self.resize == "stretch":
            return image.resize((width, height), resample)
        if self.resize == "crop":
            return image.resize((width, height), resample, self._crop_box(image))
        scale = min(width / image.width, height / image.height)
        fitted = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), resample)
        frame = Image.new(fitted.mode, (width, height))
        frame.paste(fitted, ((width - fitted.width) // 2, (height - fitted.height) // 2))
        return frame

    def _crop_box(self, image: Image.Image | Frame) -> Box:
        """The part that torchvision's Resize and CenterCrop would keep, rounded as they round."""
        height, width = self.size
        full_height, full_width = (math.floor(side / self.crop_fraction + 1e-9) for side in self.size)
        if full_width * image.height >= full_height * image.width:
            full_height = full_width * image.height // image.width
        else:
            full_width = full_height * image.width // image.height
        rounded = math.floor if self.crop_rounds_down else round
        left, top = rounded((full_width - width) / 2), rounded((full_height - height) / 2)
        return (
            left * image.width / full_width,
            top * image.height / full_height,
            (left + width) * image.width / full_width,
            (top + height) * image.height / full_height,
        )


def _checked_size(size: tuple[int, int]) -> tuple[int, int]:
    try:
        height, width = map(operator.index, size)
    except (TypeError, ValueError):
        raise SettingError(f"size must be (height, width) in pixels, not {size!r}.") from None
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise SettingError(f"Each side must be 1 to {MAX_SIDE} pixels, not {height}x{width}.")
    return height, width


def _per_channel(name: str, values: Sequence[float], channels: int) -> tuple[float, ...]:
    try:
        spread = np.broadcast_to(np.asarray_chkfinite(values, dtype=float), channels)
    except (TypeError, ValueError):
        raise SettingError(
            f"{name} must be one number, or one for each of {channels} channel(s), not {values!r}."
        ) from None
    return tuple(spread.tolist())
