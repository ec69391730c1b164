"""What `predict` adds to `logits`, for one array at the model's size."""

import time

import numpy as np

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier


def report(bench: Workbench) -> None:
    print_header("Model", "`logits`", "`predict` adds", "With `confidence`")
    for name in bench.rows(["fashion-cnn", "lenet", "vgg"]):
        subject = bench.subject(name)
        classifier = Classifier(subject.model, "cpu")
        times = _microseconds(classifier, subject.data.test.take(slice(500)).pixels(classifier.preprocessing))
        print_row(name, *(f"{each:.1f} µs" for each in (times[0], *times[1:] - times[0])))


def _microseconds(classifier: Classifier, images: np.ndarray) -> np.ndarray:
    ways = [
        (classifier.logits, list(images[:, None])),
        (lambda image: classifier.predict(image).label, list(images)),
        (lambda image: classifier.predict(image).confidence, list(images)),
    ]
    rounds = np.empty((30, len(ways)))
    for row in rounds:
        for column, (call, inputs) in enumerate(ways):
            start = time.perf_counter()
            for each in inputs:
                call(each)
            row[column] = 1e6 * (time.perf_counter() - start) / len(inputs)
    return np.asarray(np.median(rounds, axis=0))
