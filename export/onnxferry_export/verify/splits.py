"""Three separate sets of images: to calibrate on, to search for settings on, and to gate on."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxferry.arrays import Flags, Pixels
from onnxferry.data import Dataset, Samples
from onnxferry.data.seen import Role
from onnxferry.data.store import PixelStore
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.tasks import Answers
from onnxferry.system.progress import Progress
from onnxferry_export.verify.views import altered

ENOUGH_FOR_GATE = 1000

_CALIBRATION_PIXELS = 64 * 224 * 224
_MOST_CALIBRATION_IMAGES = 2048
_SEARCH_PIXELS = 128 * 224 * 224
_MOST_SEARCH_IMAGES = 2000
_DISTILLATION_PIXELS = 1024 * 224 * 224
_MOST_VIEWS = 6
_MOST_SCORES = 2**22  # Images times classes. More classes bring more images, so memory would grow as their square.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportSplits:
    calibration: Pixels
    search: Pixels
    gate: PixelStore
    targets: Answers | None
    """The gate images' classes; None if the data is not labelled with the model's."""
    is_held_out: bool
    """False if the weights were trained on the gate's images, or may have been."""
    calibration_targets: Answers | None
    """The calibration images' classes."""
    used: dict[Role, Samples]
    distillation: Samples
    """Training images, if a file may be trained."""

    def rounds_of_views(self) -> Iterator[Iterator[Pixels]]:
        """Every gate image altered, time after time, until they would make an ample gate. Always the same ones."""
        random = np.random.default_rng(0)
        for _ in range(min(_MOST_VIEWS, math.ceil(ENOUGH_FOR_GATE / len(self.gate)) - 1)):
            yield (altered(batch, random) for batch in self.gate.batches())


def make_splits(
    data: Dataset,
    labels: Sequence[str],
    preprocessing: Preprocessing,
    trained_on: Callable[[Dataset], Flags],
    progress: Progress,
    may_distil: bool = False,
) -> ExportSplits | None:
    """None if there are too few images outside the test split. `trained_on` flags a data set's validation images."""
    labelled = len(data.unknown_to(labels)) < len(data.labels) / 2
    if labelled:
        data = data.relabelled(labels)
    else:
        _log.warning("The classes of %s are not the model's, so only agreement with fp32 is measured.", data.name)
    if not (len(data.train) and len(data.validation)):
        _log.warning("%s has too few images outside its test split to calibrate and check a file.", data.name)
        return None
    unseen = data.validation.take(~trained_on(data)) if labelled else data.validation
    is_held_out = 2 * len(unseen) >= len(data.validation)
    validation = unseen if is_held_out else data.validation

    # The gate gets the first thousand validation images, and two thirds of a large split.
    order = np.random.default_rng(0).permutation(len(validation))
    affordable = _MOST_SCORES // len(labels)
    cut = max(ENOUGH_FOR_GATE, min(affordable, 2 * len(order) // 3))
    gate, spare = validation.take(order[:cut]), validation.take(order[cut:])

    area = math.prod(preprocessing.size)
    to_calibrate = min(_MOST_CALIBRATION_IMAGES, max(8, _CALIBRATION_PIXELS // area), math.ceil(len(data.train) / 2))
    to_search = min(_MOST_SEARCH_IMAGES, max(16, _SEARCH_PIXELS // area))
    to_calibrate, to_search = (min(count, max(256, affordable // 2)) for count in (to_calibrate, to_search))
    training = data.train.balanced(to_calibrate + to_search)
    calibration = training.take(slice(to_calibrate))
    # The search compares files with each other and needs no labels, so training images can top it up.
    search = (spare + training.take(slice(to_calibrate, None))).take(slice(to_search))
    distillation = data.train.balanced(_DISTILLATION_PIXELS // area) if may_distil else calibration
    return ExportSplits(
        calibration.pixels(preprocessing),
        (search if len(search) else calibration).pixels(preprocessing),
        PixelStore(gate, preprocessing, progress),
        gate.targets if labelled else None,
        is_held_out,
        calibration.targets if labelled else None,
        {"calibration": calibration + search + distillation, "validation": gate},
        distillation,
    )
