"""What a model's head reads for each image."""

from collections.abc import Iterable

import torch
from torch import nn

from onnxferry_train.engine.devices import has_fast_bf16
from onnxferry_train.models.head import head_of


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
