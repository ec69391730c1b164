"""An NVIDIA GPU: `logits` against the peers on the same card, and training on it."""

import tempfile
import time

from figures.workbench import Workbench, print_header, print_row, with_range
from onnxferry import Classifier
from onnxferry.data.store import batch_rows
from onnxferry.model.folder import read_model
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.progress import silent
from onnxferry.system.timing import readable
from onnxferry_bench import evaluate
from onnxferry_bench.backends.from_pytorch import stock_backends
from onnxferry_bench.backends.ours import our_backend, verified_backends
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train
from onnxferry_train.engine.devices import available_devices

BATCH_SIZES = {"fashion-cnn-fast": (1, 4096), "resnet18": (1, 128)}
RECIPES = (("default", None), ("best", 8), ("best", None))


def report(bench: Workbench) -> None:
    if "cuda:0" not in available_devices():
        print("PyTorch finds no NVIDIA GPU.")
        return
    for row in bench.rows([*BATCH_SIZES, "training"]):
        _training(bench) if row == "training" else _inference(bench, row)


def _inference(bench: Workbench, name: str) -> None:
    subject, sizes = bench.subject(name), BATCH_SIZES[name]
    model, test = read_model(subject.model), subject.data.test
    preprocessing = model.info.preprocessing
    peers, _ = stock_backends(subject.module, model.info, usable_cpus(), compiled=True)
    backends = [each for each in peers if each.device == "cuda:0"] + verified_backends(
        model.files, "cuda", our_backend
    )[0]
    images = test.take(slice(max(sizes))).pixels(preprocessing)
    batches = test.batches(preprocessing, min(256, batch_rows(preprocessing.shape)))
    results, dropped = run_benchmark(backends, images, sizes, batches, test.targets, silent)
    print_header(name, "Batch", "p50", "Images/s", "Accuracy", *(each.name for each in results if each.ours))
    for size in sizes:
        for result in results:
            timing = result.timing(size)
            leads = [
                "failed" if timing.failure or each.timing(size).failure else with_range(*each.speed_over(result, size))
                for each in results
                if each.ours
            ]
            speed = readable(timing.p50), f"{timing.images_per_second:,.0f}"
            print_row(result.name + ", default" * result.default, f"{size:,}", *speed, f"{result.accuracy:.2%}", *leads)
    print(*dropped, sep="\n")


def _training(bench: Workbench) -> None:
    data = bench.data("fashion-mnist")
    print_header("Recipe", "Epochs", "Accuracy", "The first epoch", "All epochs", "From the data to the checkpoint")
    for recipe, epochs in RECIPES:
        with tempfile.TemporaryDirectory() as run:
            start = time.perf_counter()
            trained = train(data, run, TrainingOptions(recipe=recipe, epochs=epochs, device="cuda"))
            seconds = [epoch.seconds for epoch in trained.history]
            times = (f"{each:.1f} s" for each in (seconds[0], sum(seconds), time.perf_counter() - start))
            export(trained.module, f"{run}/model", labels=data.labels, preprocessing=trained.spec.preprocessing)
            print_row(recipe, len(seconds), f"{evaluate(Classifier(run, 'cpu'), data).accuracy:.2%}", *times)
