"""Train a student to give a teacher's features and scores, which are computed once for all students."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from onnxferry.arrays import Indices
from onnxferry.data import Samples
from onnxferry.image.preprocessing import Preprocessing
from onnxferry_train.checkpoint import Epoch
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.loop import fit, logits_of
from onnxferry_train.engine.optimisers import freeze_early_layers, optimisers_for
from onnxferry_train.engine.state import TrainingState
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.head import head_of
from onnxferry_train.models.pretrained import is_pretrained
from onnxferry_train.recipes import Recipe
from onnxferry_train.transfer.features import features_of, reported
from onnxferry_train.transfer.views import Views

_TEMPERATURE = 2.0
_SCORES_BESIDE_FEATURES = 0.1  # With more, the student learns its few images' classes and forgets the rest.
_RIDGE = 0.5
_ROWS_FOR_RIDGE = 2000
_VALIDATION_ROWS = 600


@dataclass(frozen=True)
class Teacher:
    module: nn.Module
    """Its last layer is linear, and gives the data's classes in their order."""
    preprocessing: Preprocessing
    features: torch.Tensor | None = None
    """Of the training images, if they are known."""


class Fidelity(NamedTuple):
    """On the validation images and some views of them."""

    divergence: float
    """From the teacher's probabilities."""
    accuracy_lost: float


class Distiller:
    def __init__(self, teacher: Teacher, samples: Samples, views: int, job: TrainingJob) -> None:
        """`samples` are the training images, and `views` is how many of each a student may see."""
        self._teacher, self._samples, self._job = teacher, samples, job
        head = head_of(teacher.module)[1]
        weight = head.weight.detach().flatten(1)
        bias = weight.new_zeros(len(weight)) if head.bias is None else head.bias.detach()
        # What all the classes share is the teacher's outlier score, and a student gets its own.
        self._weight, self._bias = job.data.task.centred(weight.T).T, job.data.task.centred(bias)
        self.views, self.images = views, len(samples)
        self._known = weight[:0] if teacher.features is None else teacher.features
        self._validation_views = min(views, max(1, _VALIDATION_ROWS // max(1, len(job.data.validation))))

    def prepare(self) -> None:
        """Run the teacher now on half of the views, and not when the first student needs them."""
        self._features(max(1, self.views // 2))

    def distil(self, module: nn.Module, spec: ModelSpec, recipe: Recipe, views: int, title: str) -> list[Epoch]:
        """Train `module` in place, on that many views of each image. `title` is for the progress bar."""
        job, (name, head) = self._job, head_of(module)
        training = Views(job.batches(self._samples, spec.preprocessing), views, job.seed)
        wanted = self._features(views)
        mean, scale = wanted.mean(0), wanted.std(0, correction=0).mean().clamp(min=1e-6)
        # A pretrained student learns far more from the features. Its head is then the teacher's, behind a projection.
        projection = None
        if is_pretrained(spec.name) and isinstance(head, nn.Linear):
            projection = _projection(module, training, (wanted[:_ROWS_FOR_RIDGE] - mean) / scale)
            module.set_submodule(name, projection)

        def objective(outputs: torch.Tensor, rows: Indices) -> tuple[torch.Tensor, torch.Tensor]:
            logits = self._scores(outputs * scale + mean) if projection else outputs
            is_original = torch.from_numpy(rows < len(self._samples)).to(logits.device)
            features = wanted[rows]
            losses = spec.task.divergences(logits / _TEMPERATURE, self._scores(features) / _TEMPERATURE)
            losses = losses + is_original * spec.task.losses(logits, training.targets[rows]) / _TEMPERATURE**2
            if projection:
                return logits, _SCORES_BESIDE_FEATURES * losses + (outputs - (features - mean) / scale).square().mean(1)
            return logits, _TEMPERATURE**2 * losses

        freeze_early_layers(module, recipe)
        titled = replace(job, progress=lambda _, done, total: job.progress(title, done, total))
        state = TrainingState(module, optimisers_for(module, recipe))
        nothing = job.batches(job.data.validation.take(slice(0)), spec.preprocessing)  # So the last epoch is kept.
        fit(state, spec.task, training, nothing, recipe, titled, lambda _: None, objective)
        if projection:
            with torch.no_grad():
                head.weight.copy_(scale * self._weight @ projection.weight)
                if head.bias is not None:
                    head.bias.copy_(self._scores(projection.bias * scale + mean))
            module.set_submodule(name, head)
        return state.history

    def fidelity(self, module: nn.Module, spec: ModelSpec) -> Fidelity:
        views, task = self._validation(spec.preprocessing), spec.task
        if not len(views):
            return Fidelity(0, 0)
        logits, wanted = logits_of(module, views), self._validation_scores
        right, was_right = (
            task.same(task.answers(each), views.targets).float().mean().item() for each in (logits, wanted)
        )
        return Fidelity(task.divergences(logits, wanted).mean().item(), was_right - right)

    def _features(self, count: int) -> torch.Tensor:
        """The teacher's, for that many views of each image. None is computed twice."""
        teacher, job, rows = self._teacher, self._job, count * self.images
        if rows > len(self._known):
            views = Views(job.batches(self._samples, teacher.preprocessing), count, job.seed)
            rest = reported(views, job.progress, "Running the teacher", start=len(self._known))
            self._known = torch.cat([self._known, features_of(teacher.module, rest)])
        return self._known[:rows]

    @cached_property
    def _validation_scores(self) -> torch.Tensor:
        return self._scores(features_of(self._teacher.module, self._validation(self._teacher.preprocessing).in_order()))

    def _validation(self, preprocessing: Preprocessing) -> Views:
        originals = self._job.batches(self._job.data.validation, preprocessing)
        return Views(originals, self._validation_views, self._job.seed, keeps_labels=True)

    def _scores(self, features: torch.Tensor) -> torch.Tensor:
        return functional.linear(features, self._weight, self._bias)


@torch.no_grad()
def _projection(module: nn.Module, training: Views, wanted: torch.Tensor) -> nn.Linear:
    """From the module's features to the wanted ones, by ridge regression."""
    rows = np.arange(min(len(training), len(wanted)))
    features = features_of(
        module, (training.normalise(training.images(part)) for part in np.array_split(rows, max(1, len(rows) // 16)))
    )
    mean, goal = features.mean(0), wanted[rows]
    gram = (features - mean).T @ (features - mean)
    ridge = (_RIDGE * gram.diagonal().mean() + 1e-6) * torch.eye(len(gram), device=gram.device)
    projection = nn.Linear(features.shape[1], wanted.shape[1], device=features.device)
    projection.weight.copy_(torch.linalg.solve(gram + ridge, (features - mean).T @ goal).T)
    projection.bias.copy_(goal.mean(0) - projection.weight @ mean)
    return projection
