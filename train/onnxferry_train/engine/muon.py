"""Muon for convolutions that feed a batch norm: momentum, with each update made orthogonal.

In the few epochs that our recipes have, it gains about half a point over AdamW. PyTorch's own takes only
matrices, and computes in bf16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

_MOMENTUM = 0.8
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Keller Jordan's coefficients.
_ITERATIONS = 3


class Muon(torch.optim.Optimizer):
    def __init__(self, filters: Iterable[nn.Parameter], learning_rate: float) -> None:
        super().__init__(filters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(_MOMENTUM).add_(weight.grad)
                update = weight.grad.add(velocity, alpha=_MOMENTUM).permute(0, 2, 3, 1)
                # Batch norm ignores the weights' scale, so holding it fixed takes the place of weight decay.
                weight.mul_(len(weight) ** 0.5 / weight.norm())
                weight.permute(0, 2, 3, 1).sub_(_orthogonal(update.flatten(1)).view(update.shape), alpha=group["lr"])


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    first, third, fifth = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        square = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(square, square, square, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
