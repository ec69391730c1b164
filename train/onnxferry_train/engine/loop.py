"""The training loop."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from onnxferry.errors import OnnxFerryError
from onnxferry.model.tasks import Task
from onnxferry_train.checkpoint import Epoch
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.state import TrainingState
from onnxferry_train.engine.step import Objective, Step
from onnxferry_train.recipes import Recipe

_WARM_UP = 0.05
_AUGMENTED = 0.85  # The last steps see the images as they will be at run time.
_LEAST_PATIENCE = 8
_STEPS_PER_REPORT = 10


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
    module, context, progress = state.module, job.context, job.progress
    steps = math.ceil(len(training) / recipe.batch_size)
    train_on = Step(state, task, training, recipe, context, objective)

    while len(state.history) < recipe.epochs and not _has_stalled(state, recipe):
        epoch, start = len(state.history), time.perf_counter()
        # Each epoch has its own seed, so a resumed run draws what an unbroken one would.
        generator = np.random.default_rng([job.seed, epoch])
        torch.manual_seed(int(generator.integers(2**62)) + context.rank)
        order = generator.permutation(len(training)) if recipe.shuffle else np.arange(len(training))
        train_on.totals.zero_()
        # A pretrained model keeps its batch norm statistics, which small batches would only blur.
        module.train(recipe.frozen_share is None)
        for step, whole_batch in enumerate(np.array_split(order, steps), epoch * steps):
            done = step / (recipe.epochs * steps)
            lr_multiplier = min(1, (step + 1) / (_WARM_UP * recipe.epochs * steps), (1 - done) / (1 - _WARM_UP))
            train_on(
                context.share(whole_batch), done < _AUGMENTED, lr_multiplier if recipe.schedules_learning_rate else 1
            )
            if step % _STEPS_PER_REPORT == 0:
                progress("Training", step, recipe.epochs * steps)

        loss_sum, right, seen = context.total(train_on.totals).tolist()
        if not math.isfinite(loss_sum):
            raise TrainingError(
                f"The loss became {loss_sum} in epoch {epoch + 1}. Check that any starting weights are sound, "
                "or try another --seed, a gentler --recipe or --device cpu."
            )
        context.broadcast_buffers(module)
        validation_loss, accuracy, merit = score(module, task, validation)
        seconds = time.perf_counter() - start
        state.history.append(Epoch(epoch + 1, loss_sum / seen, right / seen, validation_loss, accuracy, seconds))
        state.note_best([merit or 0, -(validation_loss or 0)])
        after_epoch(state)

    module.load_state_dict(state.best_weights)
    module.eval()
    progress("Training", recipe.epochs * steps, recipe.epochs * steps)


@torch.no_grad()
def logits_of(module: nn.Module, batches: Batches) -> torch.Tensor:
    module.eval()
    return torch.cat([module(images) for images in batches.in_order()])


def score(module: nn.Module, task: Task, batches: Batches) -> tuple[float, float, float] | tuple[None, None, None]:
    """Loss, accuracy and the task's figure of merit, in eval mode."""
    return score_logits(task, logits_of(module, batches) if len(batches) else torch.empty(0), batches.targets)


def score_logits(
    task: Task, logits: torch.Tensor, targets: torch.Tensor
) -> tuple[float, float, float] | tuple[None, None, None]:
    if not len(targets):
        return None, None, None
    answers, truth = task.answers(logits).cpu().numpy(), targets.cpu().numpy()
    merit = task.merit(task.class_counts(answers, truth, logits.shape[1]))
    return task.losses(logits, targets).mean().item(), task.agreement(answers, truth), merit


def _has_stalled(state: TrainingState, recipe: Recipe) -> bool:
    return len(state.history) - state.best_epoch >= max(_LEAST_PATIENCE, recipe.epochs // 3)
