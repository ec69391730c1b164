"""Tags from scratch, on pictures that each hold up to four MNIST digits, and from a pretrained model on photos."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.data import Dataset, Samples, load_data
from onnxferry_bench import evaluate
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train

_Drawn = tuple[Image.Image, set[int]]


def report(bench: Workbench) -> None:
    print_header("Data", "Training", "Runs in", "Exactly their tags", "mAP")
    kinds = {"digits": ("mnist", _scattered_digits, 3000, 1000), "photos": ("flowers", _two_photos, 400, 150)}
    for name in bench.rows(kinds):
        source, draw, known, new = kinds[name]
        data, folder = bench.data(source), bench.work / f"tags-{name}"
        training = _listed(folder / "known", data, data.train, draw, known)
        start = time.perf_counter()
        checkpoint = train(training, folder / "run", TrainingOptions(multi_label=True), force=True)
        seconds, spec, model = time.perf_counter() - start, checkpoint.spec, folder / "run" / "model"
        export(checkpoint.module, model, labels=spec.labels, preprocessing=spec.preprocessing, data=training)
        found = evaluate(Classifier(model, "cpu"), _listed(folder / "new", data, data.test, draw, new))
        print_row(
            name, f"{seconds:.0f} s", found.precision, f"{found.accuracy:.1%}", f"{found.mean_average_precision:.1%}"
        )


def _listed(
    folder: Path, data: Dataset, samples: Samples, draw: Callable[[Samples, np.random.Generator], _Drawn], count: int
) -> Dataset:
    folder.mkdir(parents=True, exist_ok=True)
    random, lines = np.random.default_rng(count), ["path,labels"]
    for number in range(count):
        picture, tags = draw(samples, random)
        picture.save(folder / f"{number}.png")
        lines.append(f"{number}.png,{';'.join(data.labels[tag] for tag in tags)}")
    (folder / "list.csv").write_text("\n".join(lines))
    return load_data(folder / "list.csv", multi_label=True)


def _scattered_digits(samples: Samples, random: np.random.Generator) -> _Drawn:
    """One to four, each somewhere in a quarter of its own."""
    canvas, rows = np.zeros((64, 64), np.uint8), random.integers(len(samples), size=random.integers(1, 5))
    for row, quarter in zip(rows, random.permutation(4), strict=False):
        top, left = 32 * np.array(divmod(quarter, 2)) + random.integers(0, 5, 2)
        canvas[top : top + 28, left : left + 28] = samples.images[row, ..., 0]
    return Image.fromarray(canvas), set(samples.targets[rows].tolist())


def _two_photos(samples: Samples, random: np.random.Generator) -> _Drawn:
    canvas, rows = Image.new("RGB", (320, 200)), random.integers(len(samples), size=2)
    for side, row in enumerate(rows):
        with Image.open(samples.images[row]) as photo:
            canvas.paste(photo.resize((160, 200)), (160 * side, 0))
    return canvas, set(samples.targets[rows].tolist())
