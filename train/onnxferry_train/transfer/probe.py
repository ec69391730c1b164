"""A linear probe: a pretrained model with a new head, fitted on features that are computed once."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from onnxferry.arrays import Flags, Indices
from onnxferry.data import Dataset, Samples
from onnxferry_train.checkpoint import Epoch
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.head import head_of
from onnxferry_train.transfer.features import Outputs, features_of, outputs_of, reported
from onnxferry_train.transfer.linear import fit_linear

MOST_IMAGES = 10_000
"""Features of no more than this many are held in memory."""
FOLDS = 5

_ENOUGH_VALIDATION = 1000


def probe_samples(data: Dataset) -> Samples:
    return data.train.balanced(MOST_IMAGES)


def probe_batches(spec: ModelSpec, job: TrainingJob) -> tuple[Batches, Batches]:
    """For training and for validation."""
    return job.batches(probe_samples(job.data), spec.preprocessing), job.batches(
        job.data.validation, spec.preprocessing
    )


def validate(module: nn.Module, validation: Batches, job: TrainingJob) -> Outputs:
    """In full precision, since the checkpoint's figures come from this."""
    return outputs_of(module, reported(validation, job.progress, "Validating"))


@dataclass(frozen=True)
class Probe:
    module: nn.Module
    spec: ModelSpec
    job: TrainingJob
    training: Batches
    """Of `probe_samples`."""
    validation: Batches
    features: torch.Tensor
    """Of `training`."""
    epoch: Epoch

    @classmethod
    @torch.no_grad()
    def fit(cls, module: nn.Module, spec: ModelSpec, job: TrainingJob) -> "Probe":
        """Give `module` its new head."""
        start, head, task = time.perf_counter(), head_of(module)[1], spec.task
        training, validation = probe_batches(spec, job)
        features, targets = features_of(module, reported(training, job.progress)), training.targets
        weight, bias = fit_linear(features, targets, len(head.weight))
        head.weight.copy_(weight.view_as(head.weight))
        if head.bias is not None:
            head.bias.copy_(bias)
        logits = functional.linear(features, weight, head.bias)
        loss, accuracy = task.losses(logits, targets).mean(), task.same(task.answers(logits), targets).float().mean()
        epoch = Epoch(1, loss.item(), accuracy.item(), None, None, time.perf_counter() - start)
        return cls(module, spec, job, training, validation, features, epoch)

    @cached_property
    def on_validation(self) -> Outputs:
        return validate(self.module, self.validation, self.job)

    @property
    def right_on_validation(self) -> Flags:
        return self._right(self.on_validation.logits, self.validation.targets)

    @cached_property
    def held_out(self) -> tuple[Flags, Indices]:
        """Which images a head that has not seen them gets right, and their classes.

        With few validation images, that is by cross-validation over the training images too.
        """
        if len(self.validation) >= _ENOUGH_VALIDATION:
            return self.right_on_validation, self.job.data.validation.targets
        samples = probe_samples(self.job.data) + self.job.data.validation
        features = torch.cat([self.features, self.on_validation.features])
        targets = torch.cat([self.training.targets, self.validation.targets])
        folds = samples.folds(FOLDS)
        right = np.zeros(len(samples), bool)
        for fold in np.unique(folds) if folds.any() else ():
            rest, own = folds != fold, folds == fold
            weight, bias = fit_linear(features[rest], targets[rest], len(self.spec.labels))
            right[own] = self._right(functional.linear(features[own], weight, bias), targets[own])
        return right, samples.targets

    def _right(self, logits: torch.Tensor, targets: torch.Tensor) -> Flags:
        return np.asarray(self.spec.task.same(self.spec.task.answers(logits), targets).cpu())
