"""Our recipes beside the plain PyTorch loops, scored on the test split through the runtime."""

import gzip
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from figures.workbench import Workbench, print_header, print_row
from onnxferry import Classifier
from onnxferry.data import load_data
from onnxferry.data.readers.idx import file_name, find_idx_files
from onnxferry_bench import evaluate
from onnxferry_export import export
from onnxferry_train import TrainingOptions, train
from onnxferry_train.models.tutorials import FashionCnn, LeNet
from onnxferry_train.plan import FAST_MODEL

SEEDS = {
    **dict.fromkeys(("fashion-mnist/fast", "fashion-mnist/default", "mnist/fast", "mnist/default"), 3),
    **dict.fromkeys(("fashion-mnist/best", "flowers/fast", "flowers/default"), 1),
}


def plain_loop(module: nn.Module, optimiser: torch.optim.Optimizer, loader: "DataLoader[Any]", epochs: int) -> float:
    start = time.perf_counter()
    for _ in range(epochs):
        for images, targets in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(module(images), targets).backward()
            optimiser.step()
    return time.perf_counter() - start


def plain_tutorial_epoch(data: Path, scratch: Path) -> float:
    raw = scratch / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part, path in find_idx_files(data).items():
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        (raw / file_name(part).removesuffix(".gz")).write_bytes(content)
    if load_data(data).named_set == "mnist":
        lenet, steps = LeNet(10), transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])
        loader = DataLoader(datasets.MNIST(scratch, transform=steps), 100, shuffle=True)
        return plain_loop(lenet, torch.optim.SGD(lenet.parameters(), 0.01, 0.9), loader, 1)
    cnn, loader = FashionCnn(10), DataLoader(datasets.MNIST(scratch, transform=transforms.ToTensor()), 100)
    return plain_loop(cnn, torch.optim.Adam(cnn.parameters(), 0.001), loader, 1)


def plain_fine_tune(data: Path) -> float:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    steps.append(transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    photos = datasets.ImageFolder(data / "train", transforms.Compose(steps))
    module = timm.create_model(FAST_MODEL.removeprefix("timm/"), True, num_classes=len(photos.classes))
    return plain_loop(module, torch.optim.AdamW(module.parameters(), 1e-3), DataLoader(photos, 32, shuffle=True), 5)


def run_recipe(data: Path, recipe: str, seed: int, run: Path) -> tuple[float, float]:
    """The seconds from the data on disk to the checkpoint, and the fp32 file's test accuracy."""
    start = time.perf_counter()
    trained = train(data, run, TrainingOptions(recipe=recipe, seed=seed, device="cpu"))
    seconds = time.perf_counter() - start
    export(trained.module, run / "model", labels=trained.spec.labels, preprocessing=trained.spec.preprocessing)
    return seconds, evaluate(Classifier(run), data).accuracy


def report(bench: Workbench) -> None:
    print_header("Data", "Plain loop", "Recipe", "Accuracy", "Each seed", "Time", "In plain loops")
    plain_loops: dict[str, float] = {}
    for row in bench.rows(SEEDS):
        name, recipe = row.split("/")
        data = bench.folder(name)
        with tempfile.TemporaryDirectory() as scratch:
            if name not in plain_loops:
                is_idx = bool(find_idx_files(data))
                plain_loops[name] = plain_tutorial_epoch(data, Path(scratch)) if is_idx else plain_fine_tune(data)
            runs = [run_recipe(data, recipe, seed, Path(scratch, str(seed))) for seed in range(SEEDS[row])]
        (seconds, accuracy), plain = np.mean(runs, axis=0), plain_loops[name]
        each = ", ".join(f"{accuracy:.2%}" for _, accuracy in runs)
        print_row(name, f"{plain:.0f} s", recipe, f"{accuracy:.2%}", each, f"{seconds:.0f} s", f"{seconds / plain:.2f}")
