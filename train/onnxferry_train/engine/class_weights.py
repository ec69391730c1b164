"""More weight in the loss for rare classes."""

import torch


def rarity_weights(targets: torch.Tensor) -> torch.Tensor:
    """Halfway, on a log scale, to equal classes: a rare one is learned, and is not then seen everywhere."""
    weights = torch.bincount(targets).clamp(min=1) ** -0.5
    return weights / weights[targets].mean()
