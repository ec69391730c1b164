"""The `centred` style: redraw one object on a plain background the way MNIST draws its digits."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image

from onnxferry.arrays import Floats, Pixels
from onnxferry.image.centring.background import box_blur, from_border
from onnxferry.image.centring.frame_check import frame_probe, is_framed
from onnxferry.image.centring.frames import unframed

_WORKING_SIDE = 512
_LIGHT_LEVELS = bytes(range(32, 256))
_DARK_SHARE = 0.15
_LEAST_CONTRAST = 24
_NOISE_MARGIN = 4.0


def is_light_on_dark(pixels: Pixels) -> bool:
    """Whether enough of the border is black, even if the object touches it, and there is no frame."""
    # On the way to every prediction, and bytes methods are quicker here than any NumPy call.
    levels, (border, enough, might_be_framed) = pixels.tobytes(), _probes(pixels.shape)
    dark = 0
    for side in border:
        dark += len(levels[side].translate(None, _LIGHT_LEVELS))
        if dark >= enough:
            return not (might_be_framed(levels) and is_framed(pixels))
    return False


@lru_cache(maxsize=8)
def _probes(shape: tuple[int, ...]) -> tuple[list[slice], float, Callable[[bytes], bool]]:
    """The four sides, in the first channel of the flattened image, how many must be dark, and the frame's test."""
    height, width = shape[:2]
    step = math.prod(shape[2:])
    row = width * step
    sides = [slice(0, None, row), slice(row - step, None, row), slice(0, row, step), slice(-row, None, step)]
    return sides, _DARK_SHARE * 2 * (height + width), frame_probe(shape)


def centre(image: Image.Image, size: tuple[int, int], object_fraction: float) -> Image.Image:
    """Find the object, make it light on black, scale it and put it in the middle of the frame."""
    height, width = size
    grey = image.convert("L")
    levels = np.asarray(grey.reduce(max(1, max(grey.size) // _WORKING_SIDE)), np.float32)
    # Objects that fill the frame are solid, and a bag with a logo would pass for a box with a digit.
    inside = unframed(levels) if object_fraction < 1 else None
    ink = _ink(*(inside or from_border(levels)))
    frame = Image.new("L", (width, height))
    if ink.any():
        # MNIST's strokes are saturated, where Fashion-MNIST's products have one brightest pixel.
        white_percentile = 97 if object_fraction < 1 else 100
        shape = _fitted(_cropped(ink), width * object_fraction, height * object_fraction, white_percentile)
        frame.paste(shape, _corner(shape, frame, by_mass=object_fraction < 1))
    return frame.convert(image.mode)


def _ink(difference: Floats, grain: float) -> Floats:
    """How far each pixel stands out from the background, with the background's grain set to zero."""
    smooth = box_blur(difference) if grain > 2 else difference
    if np.square(smooth.clip(max=0)).sum() > np.square(smooth.clip(min=0)).sum():
        difference, smooth = -difference, -smooth
    # A 3x3 mean has a third of the grain of one pixel.
    floor = max(_NOISE_MARGIN * grain / (3 if grain > 2 else 1), 0.04 * smooth.max(), 4)
    if smooth.max() < max(_LEAST_CONTRAST, 1.5 * floor):
        return np.zeros_like(difference)
    ink: Floats = np.where(smooth > floor, difference.clip(min=0), 0).astype(np.float32)
    return ink


def _cropped(ink: Floats) -> Floats:
    left, right = _extent(ink.sum(axis=0))
    top, bottom = _extent(ink[:, left:right].sum(axis=1))
    left, right = _extent(ink[top:bottom].sum(axis=0))
    return ink[top:bottom, left:right]


def _extent(profile: Floats) -> tuple[int, int]:
    """Where the object starts and stops along one axis, leaving out specks that stand apart from it."""
    edges = np.flatnonzero(np.diff(profile > 0, prepend=False, append=False)).reshape(-1, 2)
    masses = np.array([profile[start:stop].sum() for start, stop in edges])
    parts = edges[masses >= 0.05 * masses.max()]
    return int(parts[0, 0]), int(parts[-1, 1])


def _fitted(ink: Floats, width: float, height: float, white_percentile: float) -> Image.Image:
    scale = min(height / ink.shape[0], width / ink.shape[1])
    new_height, new_width = (max(1, round(side * scale)) for side in ink.shape)
    levels = np.asarray(Image.fromarray(ink).resize((new_width, new_height), Image.Resampling.LANCZOS))
    white = max(float(np.percentile(levels[levels > 0], white_percentile)), 1.0)
    return Image.fromarray((levels * (255 / white)).clip(0, 255).round().astype(np.uint8))


def _corner(shape: Image.Image, frame: Image.Image, by_mass: bool) -> tuple[int, int]:
    """MNIST centres a digit's mass; Fashion-MNIST, whose objects fill the frame, centres the outline."""
    if not by_mass:
        return (frame.width - shape.width) // 2, (frame.height - shape.height) // 2
    mass = np.asarray(shape, np.float32) + 1e-6
    left, top = (
        int(np.clip(round(room / 2 - np.average(np.arange(side), weights=mass.sum(axis))), 0, room - side))
        for axis, side, room in ((0, shape.width, frame.width), (1, shape.height, frame.height))
    )
    return left, top
