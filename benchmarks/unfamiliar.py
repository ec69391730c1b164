"""How often `unfamiliar` is raised: python benchmarks/unfamiliar.py MNIST FASHION_MNIST FLOWERS

Each model is trained with the `fast` recipe, on all of a set's classes or on its first two, and is then
shown test images.
"""

import sys
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from onnxferry import Classifier, Prediction
from onnxferry.data import Dataset, load_data
from onnxferry.images import ImageSource
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train


def flagged(classifier: Classifier, images: Iterable[ImageSource]) -> str:
    results = [result for result in classifier.predict_many(images) if isinstance(result, Prediction)]
    return f"{np.mean([bool(result.unfamiliar) for result in results]):.1%}"


def measure(data: Dataset, classes: int, strangers: Dataset) -> str:
    known = data.relabelled(data.labels[:classes])
    with tempfile.TemporaryDirectory() as run:
        trained = train(known, run, TrainingOptions(recipe="fast"))
        # The smaller files are not the subject, so the first form of each may pass.
        export(
            trained.module,
            Path(run, "model"),
            labels=known.labels,
            preprocessing=trained.spec.preprocessing,
            data=known,
            max_drop=100,
        )
        classifier = Classifier(run, precision="fp32")
    shown: dict[str, Collection[ImageSource]] = {
        "its own classes": known.test.images,
        "the set's other classes": data.test.images[data.test.targets >= classes],
        f"{strangers.named_set}": strangers.test.images[:300],
        "noise": np.random.default_rng(0).integers(0, 256, (50, *classifier.preprocessing.shape), np.uint8),
        "blank pages": [np.full((99, 99), level, np.uint8) for level in range(0, 256, 15)],
    }
    return ", ".join(f"{name} {flagged(classifier, images)}" for name, images in shown.items() if len(images))


def main(folders: list[str]) -> None:
    mnist, fashion, flowers = map(load_data, folders)
    for data, strangers in ((mnist, fashion), (fashion, mnist), (flowers, fashion)):
        for classes in (len(data.labels), 2):
            print(f"{Path(data.name).name}, {classes} classes: {measure(data, classes, strangers)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
