"""The training loop."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from onnxferry.arrays import Indices
from onnxferry.errors import OnnxFerryError
from onnxferry.model.tasks import Task
from onnxferry_train.checkpoint import Epoch
from onnxferry_train.engine.augment import augment
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.class_weights import rarity_weights
from onnxferry_train.engine.devices import has_fast_bf16
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.state import TrainingState
from onnxferry_train.recipes import Recipe

_WARM_UP = 0.05
_AUGMENTED = 0.85  # The last steps see the images as they will be at run time.
_LEAST_PATIENCE = 8
_STEPS_PER_REPORT = 10

Objective = Callable[[torch.Tensor, Indices], tuple[torch.Tensor, torch.Tensor]]
"""From a module's outputs for some rows, to their logits and each one's loss."""


class TrainingError(OnnxFerryError):
    """Training cannot go on."""


def fit(
    state: TrainingState,
    task: Task,
    training: Batches,
    validation: Batches,
    recipe: Recipe,
    job: TrainingJob,
    after_epoch: Callable[[TrainingState], None],
    objective: Objective | None = None,
) -> None:
    """Train from wherever `state` is, and leave the best epoch's weights in its module."""
    module, device, context, progress = state.module, training.targets.device, job.context, job.progress
    forward = context.wrap(module)
    steps = math.ceil(len(training) / recipe.batch_size)
    class_weights = rarity_weights(training.targets) if recipe.weights_rare_classes else None
    bf16 = torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device) and recipe.mixed_precision)

    while len(state.history) < recipe.epochs and not _has_stalled(state, recipe):
        epoch, start = len(state.history), time.perf_counter()
        # Each epoch has its own seed, so a resumed run draws what an unbroken one would.
        generator = np.random.default_rng([job.seed, epoch])
        torch.manual_seed(int(generator.integers(2**62)) + context.rank)
        order = generator.permutation(len(training)) if recipe.shuffle else np.arange(len(training))
        totals = torch.zeros(3, device=device)
        # A pretrained model keeps its batch norm statistics, which small batches would only blur.
        module.train(recipe.frozen_share is None)
        for step, whole_batch in enumerate(np.array_split(order, steps), epoch * steps):
            rows: Indices = context.share(whole_batch)
            done = step / (recipe.epochs * steps)
            lr_multiplier = min(1, (step + 1) / (_WARM_UP * recipe.epochs * steps), (1 - done) / (1 - _WARM_UP))
            images, targets = training.images(rows), training.targets[rows]
            images = training.normalise(augment(images, recipe.augment if done < _AUGMENTED else ()))
            with bf16:
                logits = forward(images).float()
            if objective:
                logits, losses = objective(logits, rows)
            else:
                losses = task.losses(logits, targets, recipe.label_smoothing)
            # Weighted by image, since weights inside the loss would also smooth every label towards the rare classes.
            loss = (losses if class_weights is None else losses * class_weights[targets]).mean()
            module.zero_grad()
            loss.backward()
            for optimiser in state.optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * (
                    lr_multiplier if recipe.schedules_learning_rate else 1
                )
                optimiser.step()
            totals[0] += loss.detach() * len(rows)
            totals[1] += (task.answers(logits) == targets).sum()
            totals[2] += len(rows)
            if step % _STEPS_PER_REPORT == 0:
                progress("Training", step, recipe.epochs * steps)

        loss_sum, right, seen = context.total(totals).tolist()
        if not math.isfinite(loss_sum):
            raise TrainingError(
                f"The loss became {loss_sum} in epoch {epoch + 1}. Check that any starting weights are sound, "
                "or try another --seed, a gentler --recipe or --device cpu."
            )
        context.broadcast_buffers(module)
        validation_loss, accuracy, balanced_accuracy = score(module, task, validation)
        seconds = time.perf_counter() - start
        state.history.append(Epoch(epoch + 1, loss_sum / seen, right / seen, validation_loss, accuracy, seconds))
        state.note_best([balanced_accuracy or 0, -(validation_loss or 0)])
        after_epoch(state)

    module.load_state_dict(state.best_weights)
    module.eval()
    progress("Training", recipe.epochs * steps, recipe.epochs * steps)


@torch.no_grad()
def logits_of(module: nn.Module, batches: Batches) -> torch.Tensor:
    module.eval()
    return torch.cat([module(images) for images in batches.in_order()])


def score(module: nn.Module, task: Task, batches: Batches) -> tuple[float, float, float] | tuple[None, None, None]:
    """Loss, accuracy and balanced accuracy, in eval mode."""
    if not len(batches):
        return None, None, None
    logits, targets = logits_of(module, batches), batches.targets
    answers, truth = task.answers(logits).cpu().numpy(), targets.cpu().numpy()
    counts = task.class_counts(answers, truth, logits.shape[1])
    return task.losses(logits, targets).mean().item(), task.agreement(answers, truth), counts.balanced_accuracy


def _has_stalled(state: TrainingState, recipe: Recipe) -> bool:
    return len(state.history) - state.best_epoch >= max(_LEAST_PATIENCE, recipe.epochs // 3)
