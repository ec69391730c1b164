"""A new head on each backbone's features, cross-validated on each set's images outside its test split."""

import time
from functools import partial

import numpy as np
import torch

from figures.workbench import Workbench, print_header, print_row
from onnxferry.data import Dataset, Samples, load_data
from onnxferry.system.progress import silent
from onnxferry_train import TrainingOptions
from onnxferry_train.engine.distributed import DistributedContext
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.fitting import starting_module
from onnxferry_train.plan import FAST_MODEL, NPU_MODEL, STRONG_MODEL, model_spec
from onnxferry_train.transfer.features import features_of
from onnxferry_train.transfer.linear import fit_linear
from onnxferry_train.transfer.probe import FOLDS

BACKBONES = (
    *((NPU_MODEL, 224), (FAST_MODEL, 224), ("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 224)),
    *((STRONG_MODEL, 112), (STRONG_MODEL, 168)),
)
_FEW, _MANY = 20, 150


def cross_validated(features: torch.Tensor, samples: Samples, per_class: int) -> float:
    """With up to that many of each class to train on."""
    folds, targets = samples.folds(FOLDS), samples.targets
    right = np.zeros(len(samples), bool)
    for fold in np.unique(folds):
        rest, random = np.flatnonzero(folds != fold), np.random.default_rng(fold)
        rows = np.concatenate([random.permutation(rest[targets[rest] == each])[:per_class] for each in set(targets)])
        weight, bias = fit_linear(features[rows], torch.from_numpy(targets[rows]), targets.max() + 1)
        right[folds == fold] = (features[folds == fold] @ weight.T + bias).argmax(1).numpy() == targets[folds == fold]
    return float(right.mean())


def measure(name: str, side: int, data: Dataset) -> tuple[str, float]:
    job = TrainingJob(data, 0, DistributedContext(torch.device("cpu")), silent)
    spec = model_spec(name, data, TrainingOptions(size=(side, side)))
    samples = (data.train + data.validation).balanced(_MANY * len(data.labels))
    module, batches = starting_module(spec, None, job), job.batches(samples, spec.preprocessing)
    start = time.perf_counter()
    features = features_of(module, batches.in_order())
    seconds = (time.perf_counter() - start) / len(samples)
    return ", ".join(f"{cross_validated(features, samples, count):.1%}" for count in (_FEW, _MANY)), seconds


def report(bench: Workbench) -> None:
    sets = [bench.data("flowers"), *map(load_data, bench.other_sets)]
    print_header("Backbone", "Size", *(data.name for data in sets), "Features of one image")
    for name, side in BACKBONES:
        accuracies, seconds = zip(*map(partial(measure, name, side), sets), strict=True)
        print_row(name, side, *accuracies, f"{1e3 * np.median(seconds):.0f} ms")
