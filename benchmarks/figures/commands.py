"""The other commands as a user meets them, on a small input and on one ten times its size."""

import os
import tempfile
from pathlib import Path

from figures.processes import ONNXFERRY, measure
from figures.workbench import Workbench, print_header, print_row


def report(bench: Workbench) -> None:
    run = bench.subject("compact").model.parent

    print_header("Command", "7,000 images, or a 28x28 model", "70,000 images, or ResNet-18")
    with tempfile.TemporaryDirectory() as scratch:
        photo = bench.data("flowers").test.images[0]
        models = [(run, photo), (bench.subject("resnet18").model, photo)]
        sets = ["fashion-sample", bench.folder("fashion-mnist")]
        commands: dict[str, list[list[object]]] = {
            "`--help`": [["--help"]],
            "`export`": [["export", run, "--out", Path(scratch, "model"), "--data", data] for data in sets],
            "`evaluate`": [["evaluate", run, data] for data in sets],
            "`evaluate --report`": [["evaluate", run, data, "--report", Path(scratch, "r.html")] for data in sets],
            "`predict`, first load": [["predict", *model] for model in models],
            "`predict`, second load": [["predict", *model] for model in models],
        }
        for title, variants in commands.items():
            cache = [f"ONNXFERRY_CACHE={scratch}{os.sep}cache"] * ("load" in title)
            print_row(title, *(f"{measure('env', *cache, ONNXFERRY, *each)[0]:.2f} s" for each in variants))
