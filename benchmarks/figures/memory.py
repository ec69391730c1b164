"""Peak memory of training and of predicting on generated 96x96 JPEGs. Decoded, 100,000 of them are 2.8 GB."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from figures.processes import ONNXFERRY, measure
from figures.workbench import Workbench, print_header, print_row


def report(bench: Workbench) -> None:
    print_header("Images", "`train`", "`predict --out`")
    for count in map(int, bench.rows(["10000", "100000"])):
        with tempfile.TemporaryDirectory() as scratch:
            data, run = Path(scratch, "data"), Path(scratch, "run")
            _generate(data, count)
            options = "--model", "compact", "--recipe", "fast", "--epochs", 1
            training = measure(ONNXFERRY, "train", data, "--out", run, *options)
            measure(ONNXFERRY, "export", run)
            labelling = measure(ONNXFERRY, "predict", run, data, "--out", run / "labels.csv")
            print_row(f"{count:,}", *(f"{size:,.0f} MB" for _, size in (training, labelling)))


def _generate(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    for label in (0, 1):
        (folder / str(label)).mkdir(parents=True)
        for number in range(count // 2):
            coarse = random.integers(0, 200, (6, 6, 3), np.uint8) + np.uint8(50 * label)
            Image.fromarray(coarse).resize((96, 96)).save(folder / str(label) / f"{number}.jpg")
