"""Three separate sets of images: to calibrate on, to search for settings on, and to gate on."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxferry.arrays import Indices, Pixels
from onnxferry.data import Dataset
from onnxferry.data.store import PixelStore
from onnxferry.preprocessing import Preprocessing
from onnxferry.progress import Progress

ENOUGH_FOR_GATE = 1000

_CALIBRATION_PIXELS = 64 * 224 * 224
_MOST_CALIBRATION_IMAGES = 2048
_SEARCH_PIXELS = 128 * 224 * 224
_MOST_SEARCH_IMAGES = 2000

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evidence:
    calibration: Pixels
    search: Pixels
    gate: PixelStore
    targets: Indices | None
    """The gate images' classes; None if the data is not labelled with the model's."""


def gather(data: Dataset, labels: Sequence[str], preprocessing: Preprocessing, progress: Progress) -> Evidence | None:
    """None if there are too few images outside the test split."""
    labelled = len(data.unknown_to(labels)) < len(data.labels) / 2
    if labelled:
        data = data.relabelled(labels)
    else:
        _log.warning("The classes of %s are not the model's, so only agreement with fp32 is measured.", data.name)
    if not (len(data.train) and len(data.validation)):
        _log.warning("%s has too few images outside its test split to calibrate and check a file.", data.name)
        return None

    # The gate gets the first thousand validation images, and two thirds of a large split.
    order = np.random.default_rng(0).permutation(len(data.validation))
    cut = max(ENOUGH_FOR_GATE, 2 * len(order) // 3)
    gate, spare = data.validation.take(order[:cut]), data.validation.take(order[cut:])

    area = math.prod(preprocessing.size)
    to_calibrate = min(_MOST_CALIBRATION_IMAGES, max(8, _CALIBRATION_PIXELS // area), math.ceil(len(data.train) / 2))
    to_search = min(_MOST_SEARCH_IMAGES, max(16, _SEARCH_PIXELS // area))
    training = data.train.balanced(to_calibrate + to_search)
    calibration = training.take(slice(to_calibrate))
    # The search compares files with each other and needs no labels, so training images can top it up.
    search = (spare + training.take(slice(to_calibrate, None))).take(slice(to_search))
    return Evidence(
        calibration.pixels(preprocessing),
        (search if len(search) else calibration).pixels(preprocessing),
        PixelStore(gate, preprocessing, progress),
        gate.targets if labelled else None,
    )
