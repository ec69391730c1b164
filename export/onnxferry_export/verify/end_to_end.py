"""The last check: `Classifier.predict` must report what the original's own user would read from it.

It takes nothing from the exporter's reading of the outputs, nor from its graph: it has its own pictures, feeds
them to the original by its own arithmetic, and reads the scores as they stand.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from onnxferry import Classifier, Preprocessing
from onnxferry.arrays import Floats, Pixels
from onnxferry_export.errors import ExportError

TOLERANCE = 0.02

_PICTURES = 6
_GAINS = (-8, 8)  # Logits grow with the input, and probabilities cannot.


def check_end_to_end(
    content: bytes, original: Callable[[Floats], Floats], real: Pixels | None, channel_order: str, stated: str | None
) -> None:
    """`content` is a model file whose confidence is not calibrated yet."""
    with tempfile.TemporaryDirectory() as cache, Classifier(content, "cpu", cache_dir=cache) as classifier:
        preprocessing = classifier.preprocessing
        pictures = [*_patches_of_colour(preprocessing), *([] if real is None else real[-_PICTURES:])]
        predictions = list(map(classifier.predict, pictures))
    reported = np.stack([prediction.probabilities for prediction in predictions])
    pixels = np.stack([preprocessing.apply(picture) for picture in pictures])
    planes = np.moveaxis((pixels / 255 - preprocessing.mean) / preprocessing.std, 3, 1)
    inputs = np.ascontiguousarray(planes[:, ::-1] if channel_order == "bgr" else planes, np.float32)
    scores = original(inputs).astype(float)
    try:
        amplified = np.concatenate([original(gain * (inputs[:3] - inputs[:3].mean())) for gain in _GAINS])
    except Exception:  # The user's code may refuse values that no picture has.
        amplified = scores
    everything = np.concatenate([scores, amplified[np.isfinite(amplified).all(axis=1)]])
    if predictions[0].is_multi_label:
        readings = _readings_one_by_one(scores, everything, stated)
    elif scores.shape[1] == 1:
        readings = [np.hstack([1 - each, each]) for each in _readings_one_by_one(scores, everything, stated)]
    else:
        readings = _readings_as_shares(scores, everything, stated)
    expected = min(readings, key=lambda each: np.abs(each - reported).max())
    gaps = np.abs(expected - reported)
    if not gaps.max() <= TOLERANCE:
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise ExportError(
            f"For one picture, the export would give {classifier.labels[column]!r} a probability of "
            f"{reported[row, column]:.1%}, where the original reads as {expected[row, column]:.1%}. "
            "Check --outputs, or export the model as far as its logits."
        )


def _patches_of_colour(preprocessing: Preprocessing) -> list[Pixels]:
    random, (height, width) = np.random.default_rng(1), preprocessing.size
    grids = (random.integers(0, 256, (side, side, 3), np.uint8) for side in range(1, _PICTURES + 1))
    return [np.asarray(Image.fromarray(grid).resize((width + 3, height + 2))) for grid in grids]


def _readings_one_by_one(scores: Floats, everything: Floats, stated: str | None) -> list[Floats]:
    """The probabilities that someone who looked at `everything` could take `scores` for, each by itself."""
    low, high = float(everything.min()), float(everything.max())
    scale = 1 if high <= 1.01 else 100 if high <= 101 else 255
    by_kind: dict[str, Any] = {"logits": 0.5 + np.tanh(scores / 2) / 2, "probabilities": scores / scale}
    by_kind["log-probabilities"] = np.exp(scores.clip(max=0))
    if stated:
        possible = [stated]
    elif low >= -0.01 and high <= 1.01:
        possible = ["probabilities", *["logits"] * (low > 0.1 or high < 0.9)]
    else:
        possible = ["logits", *["log-probabilities"] * (high <= 0.01)]
    return [by_kind[kind] for kind in possible]


def _readings_as_shares(scores: Floats, everything: Floats, stated: str | None) -> list[Floats]:
    """The same, for classes of which an image has one."""
    low, high = float(everything.min()), float(everything.max())
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    as_logits, totals = powers / powers.sum(axis=1, keepdims=True), everything.sum(axis=1)
    if low < -0.01 or totals.max() <= 0:
        return [as_logits]
    if high <= 1.01 and np.abs(totals - 1).max() < 0.06:
        return [scores]
    # Whole percentages are rounded coarsely, and an untrained network's small logits hardly vary.
    if np.ptp(totals) < (0.01 if high > 1.01 else 0.002) * totals.max() or stated == "probabilities":
        return [scores, scores / np.median(totals), *[as_logits] * (stated == "logits")]
    if high <= 1.01 and stated != "logits":
        return [scores, *[as_logits] * (low > 0.1 or high < 0.9)]
    return [as_logits, scores / np.median(totals)]
