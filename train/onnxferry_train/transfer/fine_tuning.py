"""Start from a pretrained model: fit a new head on its features, and free only its later layers."""

import time
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn import functional

from onnxferry.model.tasks import Task
from onnxferry.system.progress import Progress
from onnxferry_train.checkpoint import Epoch
from onnxferry_train.engine.batches import Batches
from onnxferry_train.models.head import head_of
from onnxferry_train.transfer.features import features_of
from onnxferry_train.transfer.linear import fit_linear

MOST_IMAGES = 10_000
"""Features of no more than this many are held in memory."""


def freeze_early_layers(module: nn.Module, share: float) -> None:
    parameters = list(module.parameters())
    for parameter in parameters[: int(share * len(parameters))]:
        parameter.requires_grad_(False)


@torch.no_grad()
def fit_head(module: nn.Module, task: Task, training: Batches, progress: Progress) -> Epoch:
    """Logistic regression on features that are computed once."""
    start, head = time.perf_counter(), head_of(module)[1]
    features, targets = features_of(module, _reported(training, progress)), training.targets
    weight, bias = fit_linear(features, targets, len(head.weight))
    head.weight.copy_(weight.view_as(head.weight))
    if head.bias is not None:
        head.bias.copy_(bias)
    logits = functional.linear(features, weight, head.bias)
    loss, accuracy = task.losses(logits, targets).mean(), (task.answers(logits) == targets).float().mean()
    return Epoch(1, loss.item(), accuracy.item(), None, None, time.perf_counter() - start)


def _reported(batches: Batches, progress: Progress) -> Iterator[torch.Tensor]:
    done = 0
    for images in batches.in_order():
        progress("Computing features", done, len(batches))
        yield images
        done += len(images)
