"""A model's last layer, the features that it reads, and logistic regression on them."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional

from onnxferry_train.devices import has_fast_bf16

_ITERATIONS = 100


def head_of(module: nn.Module) -> tuple[str, nn.Linear | nn.Conv2d]:
    """The name of the layer that gives the class scores, and that layer."""
    return [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]


@torch.no_grad()
def features_of(module: nn.Module, batches: Iterable[torch.Tensor]) -> torch.Tensor:
    """What the head reads for each image."""
    parts: list[torch.Tensor] = []
    head = head_of(module)[1]

    def keep(_head: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        parts.append(inputs[0].float().reshape(*inputs[0].shape[:2], -1).mean(2))

    module.eval()
    device = head.weight.device
    with head.register_forward_pre_hook(keep), torch.autocast(device.type, torch.bfloat16, has_fast_bf16(device)):
        for images in batches:
            module(images)
    return torch.cat(parts)


def rarity_weights(targets: torch.Tensor) -> torch.Tensor:
    """Halfway, on a log scale, to equal classes: a rare one is learned, and is not then seen everywhere."""
    weights = torch.bincount(targets).clamp(min=1) ** -0.5
    return weights / weights[targets].mean()


def fit_linear(
    features: torch.Tensor, targets: torch.Tensor, classes: int, looseness: float = 10
) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and bias of a logistic regression."""
    mean, scale = features.mean(0), features.std(0, correction=0).mean().clamp(min=1e-6)
    standard, importance = (features - mean) / scale, rarity_weights(targets)[targets]
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")
    penalty = features.shape[1] / (2 * looseness * len(features))

    def step() -> torch.Tensor:
        optimiser.zero_grad()
        losses = functional.cross_entropy(functional.linear(standard, weight, bias), targets, reduction="none")
        loss = (losses * importance).mean() + penalty * weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(step)
    return weight.detach() / scale, (bias - weight @ mean / scale).detach()
