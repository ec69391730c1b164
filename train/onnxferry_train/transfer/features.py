"""What a model's head reads for each image."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import nn

from onnxferry.system.progress import Progress
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.devices import has_fast_bf16
from onnxferry_train.models.head import head_of


class Outputs(NamedTuple):
    features: torch.Tensor
    logits: torch.Tensor
    """The module's own, which are not the head's where it averages two."""


def features_of(module: nn.Module, batches: Iterable[torch.Tensor]) -> torch.Tensor:
    """What the head reads for each image, in bf16 where that is fast."""
    device = head_of(module)[1].weight.device
    with torch.autocast(device.type, torch.bfloat16, has_fast_bf16(device)):
        return outputs_of(module, batches).features


@torch.no_grad()
def outputs_of(module: nn.Module, batches: Iterable[torch.Tensor]) -> Outputs:
    parts: list[torch.Tensor] = []
    head = head_of(module)[1]

    def keep(_head: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        parts.append(inputs[0].float().reshape(*inputs[0].shape[:2], -1).mean(2))

    module.eval()
    with head.register_forward_pre_hook(keep):
        logits = [module(images) for images in batches]
    if not parts:
        return Outputs(head.weight.new_zeros(0, head.weight.shape[1]), head.weight.new_zeros(0, len(head.weight)))
    return Outputs(torch.cat(parts), torch.cat(logits))


def reported(
    batches: Batches, progress: Progress, task: str = "Computing features", start: int = 0
) -> Iterator[torch.Tensor]:
    """The images from `start` on."""
    done = 0
    for images in batches.in_order(start):
        progress(task, done, len(batches) - start)
        yield images
        done += len(images)
