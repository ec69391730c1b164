"""More weight in the loss for rare classes."""

import torch

from onnxferry.model.tasks import task_of


def rarity_weights(targets: torch.Tensor) -> torch.Tensor:
    """By image. Halfway, on a log scale, to equal classes: a rare one is learned, and not then seen everywhere."""
    strata = torch.from_numpy(task_of(targets).strata(targets.cpu().numpy())).to(targets.device)
    weights = torch.bincount(strata)[strata] ** -0.5
    return weights / weights.mean()
