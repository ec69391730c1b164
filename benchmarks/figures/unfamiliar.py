"""How often `unfamiliar` is raised, by models from the `fast` recipe that know all of a set's classes or two."""

import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier, Prediction
from onnxferry.data import Dataset
from onnxferry.image.decoding import ImageSource
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train


def flagged(classifier: Classifier, images: Iterable[ImageSource]) -> str:
    results = [result for result in classifier.predict_many(images) if isinstance(result, Prediction)]
    return f"{np.mean([bool(result.unfamiliar) for result in results]):.1%}"


def measure(data: Dataset, classes: int, other_set: Dataset) -> list[str]:
    known = data.relabelled(data.labels[:classes])
    with tempfile.TemporaryDirectory() as run:
        trained = train(known, run, TrainingOptions(recipe="fast"))
        # The smaller files are not the subject, so the first candidate of each may pass.
        export(
            trained.module,
            Path(run, "model"),
            labels=known.labels,
            preprocessing=trained.spec.preprocessing,
            data=known,
            max_drop=100,
        )
        classifier = Classifier(run, precision="fp32")
    shown: list[Collection[ImageSource]] = [
        known.test.images,
        data.test.images[data.test.targets >= classes],
        other_set.test.images[:300],
        np.random.default_rng(0).integers(0, 256, (50, *classifier.preprocessing.shape), np.uint8),
        [np.full((99, 99), level, np.uint8) for level in range(0, 256, 15)],
    ]
    return [flagged(classifier, images) if len(images) else "" for images in shown]


def report(bench: Workbench) -> None:
    print_header("Trained on", "Its own classes", "That set's other classes", "Another set", "Noise", "Blank pages")
    for name, other in (("mnist", "fashion-mnist"), ("fashion-mnist", "mnist"), ("flowers", "fashion-mnist")):
        for classes in (len(bench.data(name).labels), 2):
            print_row(f"{name}, {classes} classes", *measure(bench.data(name), classes, bench.data(other)))
