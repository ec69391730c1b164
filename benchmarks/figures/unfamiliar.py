"""How often `unfamiliar` is raised: for a class that was left out of training, and for pictures of other kinds."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier, Prediction
from onnxferry.arrays import Floats
from onnxferry.data import Dataset
from onnxferry.image.decoding import ImageSource
from onnxferry.image.files import images_under
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train
from onnxferry_train.plan import FAST_MODEL, STRONG_MODEL

FALSE_ALARMS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MOST_PICTURES = 300


def classifier_of(data: Dataset, model: str) -> Classifier:
    with tempfile.TemporaryDirectory() as run:
        trained = train(data, run, TrainingOptions(model, "fast"))
        export(trained.module, Path(run, "model"), labels=data.labels, preprocessing=trained.spec.preprocessing)
        return Classifier(run)


def predictions(classifier: Classifier, images: Iterable[ImageSource]) -> list[Prediction]:
    return [result for result in classifier.predict_many(images) if isinstance(result, Prediction)]


def curve(data: Dataset, model: str) -> Floats:
    """The share of a left-out class that is flagged at each rate of false alarms, over every class in turn."""
    caught = []
    for left_out, label in enumerate(data.labels):
        known = data.relabelled([other for other in data.labels if other != label])
        results = predictions(classifier_of(known, model), data.test.images)
        largest, is_new = np.array([result.logits.max() for result in results]), data.test.targets == left_out
        caught.append((largest[is_new, None] < np.quantile(largest[~is_new], FALSE_ALARMS)).mean(axis=0))
    return np.asarray(np.mean(caught, axis=0))


def flagged(classifier: Classifier, kinds: Mapping[str, Iterable[ImageSource]]) -> list[str]:
    shares = (np.mean([bool(each.unfamiliar) for each in predictions(classifier, images)]) for images in kinds.values())
    return [f"{share:.1%}" for share in shares]


def report(bench: Workbench) -> None:
    rows = bench.rows(["curve", "kinds"])
    if "curve" in rows:
        print_header("False alarms", *(f"{share:.0%}" for share in FALSE_ALARMS))
        for model in (STRONG_MODEL, FAST_MODEL):
            print_row(model, *(f"{share:.0%}" for share in curve(bench.data("flowers"), model)))
    if "kinds" in rows:
        kinds: dict[str, Sequence[ImageSource]] = {
            **{folder.name: list(images_under(folder))[:_MOST_PICTURES] for folder in bench.other_pictures},
            **{name: list(bench.data(name).test.images[:_MOST_PICTURES]) for name in ("mnist", "fashion-mnist")},
            "Noise": list(np.random.default_rng(0).integers(0, 256, (50, 99, 99, 3), np.uint8)),
            "Blank pages": [np.full((99, 99), level, np.uint8) for level in range(0, 256, 15)],
        }
        print_header("Model", "Its own test split", *kinds)
        for name in ("compact", "digits", "mobilenetv3", "dinov2"):
            subject = bench.subject(name)
            print_row(name, *flagged(Classifier(subject.model), {"own": subject.data.test.images, **kinds}))
