"""What a worker thread does with uploaded files: decode them, run them together, and make their rows."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxferry import Classifier, Prediction, Preprocessing
from onnxferry.arrays import Pixels
from onnxferry.batch.rows import Row, as_row
from onnxferry.errors import ImageError, InstallError
from onnxferry.image.decoding import OpenedImage
from onnxferry.image.previews import as_png


class Upload(NamedTuple):
    content: bytes
    name: str
    """The client's name for it, which is only ever quoted, never opened."""
    top: int
    wants_seen: bool


class Answer(NamedTuple):
    row: Row
    ran_on: dict[str, str]


class Unreadable(NamedTuple):
    problem: str


class TooLarge(NamedTuple):
    """Only its header was read."""

    pixels: int


Outcome = Answer | Unreadable | TooLarge


def classify(classifier: Classifier, uploads: Sequence[Upload], max_pixels: int) -> list[Outcome]:
    """`max_pixels` applies to each image, as they are decoded one after another."""
    decoded = [_pixels(upload, classifier.preprocessing, max_pixels) for upload in uploads]
    if readable := [pixels for pixels in decoded if isinstance(pixels, np.ndarray)]:
        scores = classifier.score(np.stack(readable), alone=True)
        logits, ran_on = iter(scores.logits), {"provider": scores.provider, "precision": scores.precision}

    def answer(upload: Upload, pixels: Pixels) -> Answer:
        row = as_row(Prediction(upload.name, next(logits), scores.info), upload.top)
        if upload.wants_seen:
            row["seen"] = base64.b64encode(as_png(pixels)).decode()
        return Answer(row, ran_on)

    return [
        answer(upload, pixels) if isinstance(pixels, np.ndarray) else pixels
        for upload, pixels in zip(uploads, decoded, strict=True)
    ]


def _pixels(upload: Upload, preprocessing: Preprocessing, max_pixels: int) -> Pixels | Unreadable | TooLarge:
    try:
        image = OpenedImage(upload.content, upload.name)
        return TooLarge(image.pixels) if image.pixels > max_pixels else preprocessing.apply(image)
    except (ImageError, InstallError) as error:
        return Unreadable(str(error))
