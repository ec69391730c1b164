"""One step of training: a batch forward and backward, and the update."""

from collections.abc import Callable

import torch

from onnxferry.arrays import Indices
from onnxferry.model.tasks import Task
from onnxferry_train.engine.augment import augment
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.class_weights import rarity_weights
from onnxferry_train.engine.devices import has_fast_bf16
from onnxferry_train.engine.distributed import DistributedContext
from onnxferry_train.engine.state import TrainingState
from onnxferry_train.recipes import Recipe

Objective = Callable[[torch.Tensor, Indices], tuple[torch.Tensor, torch.Tensor]]
"""From a module's outputs for some rows, to their logits and each one's loss."""


class Step:
    def __init__(
        self,
        state: TrainingState,
        task: Task,
        training: Batches,
        recipe: Recipe,
        context: DistributedContext,
        objective: Objective | None,
    ) -> None:
        device = training.targets.device
        self.totals = torch.zeros(3, device=device)
        """The sum of the losses, the right answers and the images."""
        self._state, self._task, self._training = state, task, training
        self._recipe, self._objective = recipe, objective
        self._forward = context.wrap(state.module)
        self._weights = rarity_weights(training.targets) if recipe.weights_rare_classes else None
        self._is_mixed = has_fast_bf16(device) and recipe.mixed_precision

    def __call__(self, rows: Indices, is_augmented: bool, lr_multiplier: float) -> None:
        for optimiser in self._state.optimisers:
            optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * lr_multiplier
        training, task = self._training, self._task
        images, targets = training.images(rows), training.targets[rows]
        images = training.normalise(augment(images, self._recipe.augment if is_augmented else ()))
        with torch.autocast(images.device.type, torch.bfloat16, self._is_mixed):
            logits = self._forward(images).float()
        if self._objective:
            logits, losses = self._objective(logits, rows)
        else:
            losses = task.losses(logits, targets, self._recipe.label_smoothing)
        # Weighted by image, since weights inside the loss would also smooth every label towards the rare classes.
        loss = (losses if self._weights is None else losses * self._weights[rows]).mean()
        self._state.module.zero_grad()
        loss.backward()
        for optimiser in self._state.optimisers:
            optimiser.step()
        self.totals[0] += loss.detach() * len(rows)
        self.totals[1] += task.same(task.answers(logits), targets).sum()
        self.totals[2] += len(rows)
