"""The whole of `onnxferry ship` on the photos, by each recipe and for budgets that a peer's latency sets."""

import subprocess
import time
from functools import cache
from pathlib import Path

from figures.processes import ONNXFERRY
from figures.training import plain_fine_tune
from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench import compare, evaluate
from onnxferry_bench.budget.limits import best_of_a_few
from onnxferry_train import load_checkpoint

RECIPES = ("fast", "default", "best")
SHARES_OF_THE_PEER = {"half": 0.5, "full": 1}


def peers_latency(bench: Workbench) -> float:
    """MobileNetV3-Large's, under OpenVINO with NNCF."""
    subject = bench.subject("mobilenetv3")
    found = compare(subject.module, subject.model, subject.data, provider="cpu", batch_sizes=[1], peers=True)
    return min(result.timing(1).p50 for result in found.results if "NNCF" in result.name)


def seconds_to_ship(data: Path, run: Path, *options: object) -> float:
    """What it prints is kept beside the run."""
    arguments, start = ["ship", data, "--out", run, "--force", *options], time.perf_counter()
    with run.with_suffix(".log").open("wb") as log:
        subprocess.run([ONNXFERRY, *map(str, arguments)], stdout=log, stderr=log, check=True)
    return time.perf_counter() - start


def report(bench: Workbench) -> None:
    rows, peer = bench.rows(["plain", *RECIPES, *SHARES_OF_THE_PEER]), cache(lambda: peers_latency(bench))
    if "plain" in rows:
        print(f"The plain five-epoch fine-tune takes {plain_fine_tune(bench.flowers):.0f} s.\n")
    print_header("Options", "Model", "Runs in", "Accuracy", "One image", "Size", "Time")
    for row in (row for row in rows if row != "plain"):
        options = (
            ["--recipe", row]
            if row in RECIPES
            else ["--max-latency", f"{1e6 * SHARES_OF_THE_PEER[row] * peer():.0f}us"]
        )
        run = bench.work / f"ship-{row}"
        seconds, classifier = seconds_to_ship(bench.flowers, run, *options), Classifier(run, "cpu")
        cost, accuracy = best_of_a_few(classifier.model), evaluate(classifier, bench.flowers).accuracy
        cells = (
            cost.precision,
            f"{accuracy:.1%}",
            readable(cost.seconds),
            file_size(cost.file_bytes),
            f"{seconds:.0f} s",
        )
        print_row(" ".join(options), load_checkpoint(run).spec.description, *cells)
