"""The data and the trained models that the sections share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from torch import nn

from figures.other_networks import NETWORKS, trained_network
from onnxferry.data import Dataset, load_data
from onnxferry_export import export
from onnxferry_train import TrainingOptions, load_checkpoint, train
from onnxferry_train.plan import FAST_MODEL, NPU_MODEL, STRONG_MODEL

RUNS = {
    "fashion-cnn": ("fashion-mnist", TrainingOptions("fashion-cnn", "tutorial")),
    "fashion-cnn-fast": ("fashion-mnist", TrainingOptions("fashion-cnn", "fast")),
    "lenet": ("mnist", TrainingOptions("lenet", "tutorial")),
    "compact": ("fashion-mnist", TrainingOptions()),
    "digits": ("mnist", TrainingOptions(recipe="fast")),
    "resnet18": ("flowers", TrainingOptions("timm/resnet18.a1_in1k", "fast")),
    "mobilenetv3": ("flowers", TrainingOptions(FAST_MODEL, "fast")),
    "resnet50": ("flowers", TrainingOptions("timm/resnet50.a1_in1k", "fast")),
    "efficientnet": ("flowers", TrainingOptions("timm/efficientnet_b0.ra_in1k", "fast")),
    "mobilenetv4": ("flowers", TrainingOptions(NPU_MODEL, "fast")),
    "mobilenetv3-small": ("flowers", TrainingOptions("timm/mobilenetv3_small_100.lamb_in1k", "fast")),
    "vit-tiny": ("flowers", TrainingOptions("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "fast")),
    "dinov2": ("flowers", TrainingOptions(STRONG_MODEL, "fast")),
}

_load = cache(load_data)


@dataclass(frozen=True)
class Subject:
    module: nn.Module
    model: Path
    data: Dataset


@dataclass(frozen=True)
class Workbench:
    flowers: Path
    data_dir: Path
    work: Path
    only: list[str]
    other_sets: list[Path]
    other_pictures: list[Path]

    def rows(self, names: Iterable[str]) -> list[str]:
        return self.only or list(names)

    def data(self, name: str) -> Dataset:
        return _load(self.flowers) if name == "flowers" else _load(name, self.data_dir / name)

    def folder(self, name: str) -> Path:
        self.data(name)  # Downloads it, if need be.
        return self.flowers if name == "flowers" else self.data_dir / name

    def subject(self, name: str) -> Subject:
        """Trained and exported with default settings, unless `work` has it already."""
        run = self.work / name
        if name in NETWORKS:
            data = self.data("fashion-mnist")
            module, preprocessing = trained_network(name, data, run)
        else:
            data, options = self.data(RUNS[name][0]), RUNS[name][1]
            is_trained = (run / "checkpoint.safetensors").exists()
            checkpoint = load_checkpoint(run) if is_trained else train(data, run, options, resume=True)
            module, preprocessing = checkpoint.module, checkpoint.spec.preprocessing
        if not (run / "model").exists():
            export(module, run / "model", labels=data.labels, preprocessing=preprocessing, data=data)
        return Subject(module, run / "model", data)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def with_range(ratio: float, lowest: float, highest: float) -> str:
    return f"{ratio:.2f}x ({lowest:.2f}-{highest:.2f})"
