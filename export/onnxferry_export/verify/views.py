"""Altered views of a few images, which show more of how two files differ than the images alone can."""

import numpy as np
from PIL import Image

from onnxferry.arrays import Pixels
from onnxferry.image.decoding import from_array
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE

_LEAST_KEPT = 0.75
_LEAST_KEPT_IF_SMALL = 0.9  # A small picture tends to be cut close to its object.
_LIGHT = 0.15


def altered(batch: Pixels, random: np.random.Generator) -> Pixels:
    """Each image cropped a little and lit a little differently, as another photo of the same thing might be."""
    height, width = batch.shape[1:3]
    least = _LEAST_KEPT_IF_SMALL if max(height, width) <= LARGEST_SMALL_SIDE else _LEAST_KEPT
    views = np.empty_like(batch)
    for view, image in zip(views, batch, strict=True):
        kept = random.uniform(least, 1, 2) * (width, height)
        corner = random.random(2) * ((width, height) - kept)
        left, top, right, bottom = *corner, *np.minimum(corner + kept, (width, height))
        cropped = from_array(image).resize((width, height), Image.Resampling.BICUBIC, (left, top, right, bottom))
        levels = (np.arange(256) * random.uniform(1 - _LIGHT, 1 + _LIGHT)).clip(max=255).round().astype(np.uint8)
        view[:] = levels[np.asarray(cropped)].reshape(view.shape)
    return views
