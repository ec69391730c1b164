"""Muon for convolutions: momentum, with each update made orthogonal.

In the few epochs that our recipes have, it gains about half a point over AdamW, and it distils several times as fast.
PyTorch's own takes only matrices, and always computes in bf16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from onnxferry_train.engine.devices import has_fast_bf16

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # Keller Jordan's coefficients.
_ITERATIONS = 3


class Muon(torch.optim.Optimizer):
    """For new weights that feed a batch norm."""

    momentum = 0.8

    def __init__(self, filters: Iterable[nn.Parameter], learning_rate: float) -> None:
        super().__init__(filters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(self.momentum).add_(weight.grad)
                update = weight.grad.add(velocity, alpha=self.momentum).permute(0, 2, 3, 1)
                change = self._change(weight, update.flatten(1))
                weight.permute(0, 2, 3, 1).sub_(change.reshape(update.shape), alpha=group["lr"])

    def _change(self, weight: torch.Tensor, update: torch.Tensor) -> torch.Tensor:
        # Batch norm ignores the weights' scale, so holding it fixed takes the place of weight decay.
        weight.mul_(len(weight) ** 0.5 / weight.norm())
        return _orthogonal(update)


class PretrainedMuon(Muon):
    """Pretrained weights have scales of their own, so the rate is a share of each one's norm."""

    momentum = 0.9

    def _change(self, weight: torch.Tensor, update: torch.Tensor) -> torch.Tensor:
        update = update.bfloat16() if has_fast_bf16(update.device) else update
        change = (_orthogonal(update.T).T if len(update) > update.shape[1] else _orthogonal(update)).float()
        scaled: torch.Tensor = change * (weight.norm() / (change.norm() + 1e-12))
        return scaled


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    first, third, fifth = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        square = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(square, square, square, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
