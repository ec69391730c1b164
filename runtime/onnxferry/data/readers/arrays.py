"""From grey images that are already pixels in memory to a data set."""

from typing import Any

import numpy as np

from onnxferry.arrays import Indices, Pixels
from onnxferry.data.assembly import Unsplit, assemble
from onnxferry.data.dataset import Dataset
from onnxferry.data.fingerprints import FINGERPRINT, digest, set_fingerprint
from onnxferry.data.near_copies import LARGEST_TINY_SIDE, thumbnails
from onnxferry.data.splits import TRAIN


def array_dataset(
    name: str, labels: tuple[str, ...], images: Pixels, targets: Indices, given: Indices, **facts: Any
) -> Dataset:
    """`given` is the split that each came in. `facts` are other fields of `Dataset`."""
    fingerprints = np.zeros(len(images), FINGERPRINT)
    fingerprints["digest"] = [digest(image.tobytes()) for image in images]
    fingerprints["thumbnail"] = thumbnails(images[..., 0])
    fingerprints["is_tiny"] = min(images.shape[1:3]) <= LARGEST_TINY_SIDE
    facts = {"fingerprint": set_fingerprint(fingerprints["digest"]), "is_for_training": True, **facts}
    unsplit = Unsplit(images, targets, fingerprints, given, (given == TRAIN) & facts.pop("is_for_training"))
    return assemble(name, labels, unsplit, image_size=images.shape[1:3], channels=1, **facts)
