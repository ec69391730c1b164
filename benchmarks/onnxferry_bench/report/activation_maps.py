"""Pictures of what a model computes: where it looked, and what its first layer found."""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from onnxferry.arrays import Floats
from onnxferry.model.tasks import SINGLE_LABEL, Task


@dataclass(frozen=True)
class ActivationMaps:
    saliency: Floats
    """[N, h, w] in 0..1: how much each place counted for the class that the model chose."""
    first_layer: Floats
    """[N, channels, h, w]."""


def activation_maps(module: nn.Module, images: Floats, task: Task = SINGLE_LABEL) -> ActivationMaps | None:
    """None for a model that has no convolution with a spatial output."""
    maps: list[torch.Tensor] = []
    sequences: list[torch.Tensor] = []

    def keep(layer: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
        if isinstance(layer, nn.LayerNorm):
            sequences.extend([output] * (output.ndim == 3))
        elif output.ndim == 4 and min(output.shape[2:]) > 1:
            maps.append(output)
        return output.clone()  # The next layer may work in place.

    kinds = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.LayerNorm)
    with ExitStack() as hooks, torch.enable_grad():
        for layer in (each for each in module.modules() if isinstance(each, kinds)):
            hooks.enter_context(layer.register_forward_hook(keep))
        logits = module.eval()(torch.from_numpy(images).requires_grad_())
        if not maps:
            return None
        lead, grid = task.centred(logits).amax(1).sum(), maps[-1].shape[2:]
        is_transformer = bool(sequences) and sequences[-1].shape[1] >= grid.numel()
        saliency = (_of_tokens(lead, sequences[-1], grid) if is_transformer else _of_map(lead, maps[-1])).detach()
    saliency = saliency / saliency.amax((1, 2), keepdim=True).clamp(min=1e-12)
    return ActivationMaps(saliency.numpy(), maps[0].detach().numpy())


def _of_map(lead: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """Gradient times activation at each place, which, unlike Grad-CAM, also holds for a head that flattens."""
    (gradient,) = torch.autograd.grad(lead, features)
    return (gradient * features).sum(1).relu()


def _of_tokens(lead: torch.Tensor, tokens: torch.Tensor, grid: torch.Size) -> torch.Tensor:
    """What the head would make of each patch's last token. Gradients through attention are only specks."""
    (gradient,) = torch.autograd.grad(lead, tokens)
    scores = (gradient.sum(1, keepdim=True) * tokens[:, -grid.numel() :]).sum(2).view(-1, *grid)
    smooth = functional.avg_pool2d(scores, 3, 1, 1, count_include_pad=False)
    return smooth - smooth.amin((1, 2), keepdim=True)
