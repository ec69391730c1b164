"""The layer that gives a model's class scores."""

import copy
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional


def head_of(module: nn.Module) -> tuple[str, nn.Linear | nn.Conv2d]:
    """The name of the layer that gives the class scores, and that layer."""
    return [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]


def keep_classes(module: nn.Module, classes: Sequence[int]) -> nn.Module:
    """Give the module a plain head with those of its classes, in that order."""
    name, old = head_of(module)
    new = nn.Linear(old.in_features, len(classes)) if isinstance(old, nn.Linear) else copy.deepcopy(old)
    for part in ("weight", "bias"):
        values = getattr(old, part)
        setattr(new, part, None if values is None else nn.Parameter(values.detach()[list(classes)]))
    module.set_submodule(name, new)
    return module


class HeadWithPrototypes(nn.Linear):
    """Adds to every logit alike the features' cosine with the nearest prototype, times the prototypes' length."""

    prototypes: torch.Tensor

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        nearest = functional.linear(features, self.prototypes).amax(-1, keepdim=True)
        length: torch.Tensor = torch.linalg.vector_norm(features, dim=-1, keepdim=True)
        return super().forward(features) + nearest / length.clamp(min=1e-4)


def give_prototypes(module: nn.Module, count: int) -> HeadWithPrototypes:
    """Replace the module's head by one with the same weights and `count` prototypes of zeros."""
    name, old = head_of(module)
    new = HeadWithPrototypes(old.weight.shape[1], len(old.weight), device="meta")
    new.weight, new.bias = old.weight, old.bias  # type: ignore[assignment]
    new.register_buffer("prototypes", old.weight.new_zeros(count, old.weight.shape[1]))
    module.set_submodule(name, new)
    return new
