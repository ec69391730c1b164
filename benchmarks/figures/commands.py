"""The commands as a user meets them, on a small input and on one ten times its size."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from figures.processes import ONNXFERRY, measure
from figures.workbench import Workbench, print_header, print_row
from onnxferry_train import load_checkpoint

_SIDE = 160


def report(bench: Workbench) -> None:
    print(f"`--help` takes {measure(ONNXFERRY, '--help')[0]:.2f} s.\n")
    print_header("Data", "Model", "`ship`", "`export`", "`evaluate`", "With `--report`", "First load", "Second load")
    photo = bench.data("flowers").test.images[0]
    for name in bench.rows(["fashion-sample", "fashion-mnist", "flowers", "tenfold"]):
        data, run = _source(bench, name), bench.work / f"commands {name}"
        with tempfile.TemporaryDirectory() as scratch:
            commands = [
                ["ship", data, "--out", run, "--force"],
                ["export", run, "--out", Path(scratch, "model"), "--data", data],
                ["evaluate", run, data],
                ["evaluate", run, data, "--report", Path(scratch, "report.html")],
            ]
            seconds = [measure(ONNXFERRY, *each)[0] for each in commands]
            seconds += [measure("env", f"ONNXFERRY_CACHE={scratch}", ONNXFERRY, "predict", run, photo)[0] for _ in "12"]
        print_row(name, load_checkpoint(run).spec.name, *(f"{each:.{2 if each < 10 else 0}f} s" for each in seconds))


def _source(bench: Workbench, name: str) -> object:
    return _tenfold(bench) if name == "tenfold" else name if name == "fashion-sample" else bench.folder(name)


def _tenfold(bench: Workbench) -> Path:
    """Ten times as many pictures in each of the flowers' folders, each made of four of that folder's photos."""
    folder, random = bench.work / "tenfold flowers", np.random.default_rng(0)
    shutil.rmtree(folder, ignore_errors=True)
    for source in sorted(each for each in bench.flowers.glob("*/*") if each.is_dir()):
        photos = np.array([Image.open(each).convert("RGB").resize((_SIDE, _SIDE)) for each in sorted(source.iterdir())])
        (target := folder / source.relative_to(bench.flowers)).mkdir(parents=True)
        for number in range(10 * len(photos)):
            rows = random.choice(photos, (2, 2), replace=False)
            Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(target / f"{number}.jpg")
    return folder
