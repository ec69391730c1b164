"""A folder of JPEGs to labels, against torchvision's transforms in a DataLoader that feeds the fastest peer."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from figures.other_load import failure_now
from figures.workbench import Subject, Workbench, print_header, print_row, with_range
from onnxferry import Classifier, Preprocessing
from onnxferry.arrays import Pixels
from onnxferry.image.files import images_under
from onnxferry.model.folder import read_model
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.progress import silent
from onnxferry_bench.backends.base import Backend, Runner
from onnxferry_bench.backends.from_pytorch import pytorch_backends
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.results import timing_failure

_BATCH = 16
_COUNTS = {"web": 160, "12 MP": 32}


def report(bench: Workbench) -> None:
    print_header("Model", "Photos", "Ours", "Fastest peer", "Over that")
    for name in bench.rows(["resnet18", "mobilenetv3"]):
        subject = bench.subject(name)
        preprocessing, (engines, pixels) = read_model(subject.model).info.preprocessing, rival_engines(subject)
        timed, _ = run_benchmark(engines, pixels, [_BATCH], (), None, silent)
        if failure := timing_failure(timed):
            print_row(name, failure)
            continue
        fastest = min(timed, key=lambda result: result.timings[0].p50)
        engine = next(engine for engine in engines if engine.name == fastest.name)
        for kind, count in _COUNTS.items():
            folder = photo_folder(bench, kind, count)
            backends = [Backend("ours", "cpu", "", partial(_open_ours, subject.model, folder))]
            for workers in (0, usable_cpus()):
                opener = partial(_open_loader, engine.open, preprocessing, folder, workers)
                backends.append(Backend(f"{engine.name}, {workers} workers", "cpu", "", opener))
            busy_before = failure_now()
            (ours, *peers), dropped = run_benchmark(backends, pixels[:1], [1], (), None, silent)
            assert not dropped, dropped
            if failure := busy_before or failure_now() or timing_failure([ours, *peers]):
                print_row(name, kind, failure)
                continue
            peer = min(peers, key=lambda result: result.timings[0].p50)
            speed = f"{count / ours.timings[0].p50:.0f}/s"
            print_row(name, kind, speed, peer.name, with_range(*ours.speed_over(peer, 1)))


def rival_engines(subject: Subject) -> tuple[list[Backend], Pixels]:
    """Those that can be the fastest on a CPU, and the images that they were calibrated on."""
    info = read_model(subject.model).info
    pixels = subject.data.train.balanced(300).pixels(info.preprocessing)
    engines, _ = pytorch_backends(subject.module, info, usable_cpus(), True, info.preprocessing.normalise(pixels))
    return [engine for engine in engines if engine.device == "cpu" and "torch" not in engine.name.lower()], pixels


def photo_folder(bench: Workbench, kind: str, count: int) -> Path:
    """The test photos as they are, or enlarged and given a camera's grain, which makes files of about 2.5 MB."""
    folder = bench.work / f"photos {kind} {count}"
    if not folder.exists():
        (folder / "all").mkdir(parents=True)
        sources = bench.data("flowers").test.balanced(count).images
        grain = np.random.default_rng(0).normal(0, 4, (3000, 4000, 1)).astype(np.float32)
        for number, source in enumerate(np.resize(sources, count)):
            if kind == "web":
                shutil.copy(source, folder / "all" / f"{number}.jpg")
                continue
            large = np.asarray(Image.open(source).convert("RGB").resize((4000, 3000))) + grain
            Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(folder / "all" / f"{number}.jpg", quality=90)
    return folder


def _open_ours(model: Path, folder: Path) -> Runner:
    classifier = Classifier(model, "cpu")
    return Runner(lambda _: list(classifier.predict_many(images_under(folder))), oversubscribes=True)


def _open_loader(open_engine: Callable[[], Runner], prepared: Preprocessing, folder: Path, workers: int) -> Runner:
    resize = transforms.Resize(prepared.size, transforms.InterpolationMode(prepared.interpolation))
    steps = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(prepared.mean, prepared.std)])
    photos = datasets.ImageFolder(folder, steps)
    loader: DataLoader[Any] = DataLoader(photos, _BATCH, num_workers=workers, persistent_workers=workers > 0)
    run = open_engine().run
    return Runner(lambda _: [run(batch.numpy()).argmax(axis=1) for batch, _ in loader], oversubscribes=True)
