"""Logistic regression on a model's features."""

import torch
from torch.nn import functional

from onnxferry.model.tasks import task_of
from onnxferry_train.engine.class_weights import rarity_weights

_ITERATIONS = 100


def fit_linear(
    features: torch.Tensor, targets: torch.Tensor, classes: int, inverse_l2: float | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and bias of a logistic regression."""
    # A few images are fitted more closely: on surfaces, what tells the classes apart is a small part of the features.
    inverse_l2 = inverse_l2 or min(50, max(10, 3000 / len(features)))
    mean, scale = features.mean(0), features.std(0, correction=0).mean().clamp(min=1e-6)
    standard, importance = (features - mean) / scale, rarity_weights(targets)
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")
    penalty = features.shape[1] / (2 * inverse_l2 * len(features))

    def step() -> torch.Tensor:
        optimiser.zero_grad()
        losses = task_of(targets).losses(functional.linear(standard, weight, bias), targets)
        loss: torch.Tensor = (losses * importance).mean() + penalty * weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(step)
    return weight.detach() / scale, (bias - weight @ mean / scale).detach()
