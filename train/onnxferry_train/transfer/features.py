"""What a model's head reads for each image."""

from collections.abc import Iterable, Iterator

import torch
from torch import nn

from onnxferry.system.progress import Progress
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.devices import has_fast_bf16
from onnxferry_train.models.head import head_of


@torch.no_grad()
def features_of(module: nn.Module, batches: Iterable[torch.Tensor], is_exact: bool = False) -> torch.Tensor:
    """What the head reads for each image. Unless it `is_exact`, a device with fast bf16 uses that."""
    parts: list[torch.Tensor] = []
    head = head_of(module)[1]

    def keep(_head: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        parts.append(inputs[0].float().reshape(*inputs[0].shape[:2], -1).mean(2))

    module.eval()
    device = head.weight.device
    in_bf16 = has_fast_bf16(device) and not is_exact
    with head.register_forward_pre_hook(keep), torch.autocast(device.type, torch.bfloat16, in_bf16):
        for images in batches:
            module(images)
    return torch.cat(parts) if parts else head.weight.new_zeros(0, head.weight.shape[1])


def reported(
    batches: Batches, progress: Progress, task: str = "Computing features", start: int = 0
) -> Iterator[torch.Tensor]:
    """The images from `start` on."""
    done = 0
    for images in batches.in_order(start):
        progress(task, done, len(batches) - start)
        yield images
        done += len(images)
