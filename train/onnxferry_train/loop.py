"""The training loop."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from onnxferry.arrays import Indices
from onnxferry.errors import OnnxFerryError
from onnxferry.progress import Progress
from onnxferry_train.augment import augment
from onnxferry_train.batches import Batches
from onnxferry_train.checkpoint import Epoch
from onnxferry_train.devices import has_fast_bf16
from onnxferry_train.heads import rarity_weights
from onnxferry_train.muon import Muon
from onnxferry_train.recipes import Recipe
from onnxferry_train.state import TrainingState
from onnxferry_train.team import Team

_WARM_UP = 0.05
_MUON_RATE = 0.05
_AUGMENTED = 0.85  # The last steps see the images as they will be at run time.
_LEAST_PATIENCE = 8
_STEPS_PER_REPORT = 10


class TrainingError(OnnxFerryError):
    """Training cannot go on."""


def new_state(module: nn.Module, recipe: Recipe) -> TrainingState:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if recipe.optimiser == "sgd":
        return TrainingState(module, [torch.optim.SGD(parameters, recipe.learning_rate, momentum=0.9)])
    # The first convolution has too few inputs for an orthogonal update to make sense.
    filters = [parameter for parameter in parameters if parameter.ndim == 4][1:] if recipe.optimiser == "muon" else []
    others = [parameter for parameter in parameters if all(parameter is not taken for taken in filters)]
    adamw = torch.optim.AdamW(others, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    return TrainingState(
        module, [adamw, Muon(filters, _MUON_RATE * math.sqrt(recipe.batch_size / 128))] if filters else [adamw]
    )


def fit(
    state: TrainingState,
    training: Batches,
    validation: Batches,
    recipe: Recipe,
    seed: int,
    team: Team,
    after_epoch: Callable[[TrainingState], None],
    progress: Progress,
) -> None:
    """Train from wherever `state` is, and leave the best epoch's weights in its module."""
    module, device = state.module, training.targets.device
    forward = team.wrap(module)
    steps = math.ceil(len(training) / recipe.batch_size)
    class_weights = None if recipe.plain else rarity_weights(training.targets)
    bf16 = torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device) and not recipe.plain)

    while len(state.history) < recipe.epochs and not _has_stalled(state, recipe):
        epoch, start = len(state.history), time.perf_counter()
        # Each epoch has its own seed, so a resumed run draws what an unbroken one would.
        generator = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(generator.integers(2**62)) + team.rank)
        order = generator.permutation(len(training)) if recipe.shuffle else np.arange(len(training))
        totals = torch.zeros(3, device=device)
        # A pretrained model keeps its batch norm statistics, which small batches would only blur.
        module.train(recipe.frozen_share is None)
        for step, whole_batch in enumerate(np.array_split(order, steps), epoch * steps):
            rows: Indices = team.share(whole_batch)
            done = step / (recipe.epochs * steps)
            pace = min(1, (step + 1) / (_WARM_UP * recipe.epochs * steps), (1 - done) / (1 - _WARM_UP))
            images, targets = training.images(rows), training.targets[rows]
            images = training.normalise(augment(images, recipe.augment if done < _AUGMENTED else ()))
            with bf16:
                logits = forward(images)
            loss = _loss(logits.float(), targets, class_weights, recipe.label_smoothing)
            module.zero_grad()
            loss.backward()
            for optimiser in state.optimisers:
                optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] * (1 if recipe.plain else pace)
                optimiser.step()
            totals[0] += loss.detach() * len(rows)
            totals[1] += (logits.argmax(1) == targets).sum()
            totals[2] += len(rows)
            if step % _STEPS_PER_REPORT == 0:
                progress("Training", step, recipe.epochs * steps)

        loss_sum, right, seen = team.total(totals).tolist()
        if not math.isfinite(loss_sum):
            raise TrainingError(
                f"The loss became {loss_sum} in epoch {epoch + 1}. Check that any starting weights are sound, "
                "or try another --seed, a gentler --recipe or --device cpu."
            )
        team.agree_on_buffers(module)
        validation_loss, accuracy, balanced_accuracy = score(module, validation)
        seconds = time.perf_counter() - start
        state.history.append(Epoch(epoch + 1, loss_sum / seen, right / seen, validation_loss, accuracy, seconds))
        state.note_best([balanced_accuracy or 0, -(validation_loss or 0)])
        after_epoch(state)

    module.load_state_dict(state.best_weights)
    module.eval()
    progress("Training", recipe.epochs * steps, recipe.epochs * steps)


@torch.no_grad()
def score(module: nn.Module, batches: Batches) -> tuple[float, float, float] | tuple[None, None, None]:
    """Loss, accuracy and balanced accuracy, in eval mode."""
    if not len(batches):
        return None, None, None
    module.eval()
    logits, targets = torch.cat([module(images) for images in batches.in_order()]), batches.targets
    right = (logits.argmax(1) == targets).float()
    recalls = torch.bincount(targets, right) / torch.bincount(targets)
    return functional.cross_entropy(logits, targets).item(), right.mean().item(), recalls.nanmean().item()


def _loss(
    logits: torch.Tensor, targets: torch.Tensor, class_weights: torch.Tensor | None, smoothing: float
) -> torch.Tensor:
    # cross_entropy's own `weight` would also smooth every label towards the rare classes.
    losses = functional.cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")
    return losses.mean() if class_weights is None else (losses * class_weights[targets]).mean()


def _has_stalled(state: TrainingState, recipe: Recipe) -> bool:
    return len(state.history) - state.best_epoch >= max(_LEAST_PATIENCE, recipe.epochs // 3)
