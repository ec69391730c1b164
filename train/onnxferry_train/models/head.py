"""Find the layer that gives a model's class scores."""

from torch import nn


def head_of(module: nn.Module) -> tuple[str, nn.Linear | nn.Conv2d]:
    """The name of the layer that gives the class scores, and that layer."""
    return [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
