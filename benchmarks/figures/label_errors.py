"""How many planted wrong labels the report's ranking puts first."""

from dataclasses import replace

import numpy as np

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry_bench.label_errors import find_suspects


def report(bench: Workbench) -> None:
    print_header("Model", "Planted", "Among as many at the top", "Among all that it lists")
    for name in bench.rows(["dinov2", "mobilenetv3"]):
        subject, random = bench.subject(name), np.random.default_rng(0)
        # These models are a new head on frozen features, so their embeddings know no label.
        data, targets = subject.data, subject.data.train.targets.copy()
        rows = random.permutation(len(targets))[: round(0.05 * len(data.split("all")))]
        targets[rows] = (targets[rows] + random.integers(1, len(data.labels), len(rows))) % len(data.labels)
        found = find_suspects(
            Classifier(subject.model, "cpu"), replace(data, train=replace(data.train, targets=targets))
        )
        is_planted = np.isin(found.samples.images, data.train.images[rows])
        print_row(name, len(rows), is_planted[: len(rows)].sum(), f"{is_planted.sum()} of {len(is_planted)}")
