"""Pictures of what a model computes: where it looked, and what its first layer found."""

from dataclasses import dataclass

import torch
from torch import nn

from onnxferry.arrays import Floats


@dataclass(frozen=True)
class ActivationMaps:
    saliency: Floats
    """[N, h, w] in 0..1: how much each place counted for the class that the model chose."""
    first_layer: Floats
    """[N, channels, h, w]."""


def activation_maps(module: nn.Module, images: Floats) -> ActivationMaps | None:
    """None for a model that has no convolution with a spatial output."""
    outputs: list[torch.Tensor] = []

    def keep(_layer: nn.Module, _inputs: object, output: object) -> object:
        if isinstance(output, torch.Tensor) and output.ndim == 4 and min(output.shape[2:]) > 1:
            outputs.append(output)
            return output.clone()  # The next layer may work in place.
        return output

    kinds = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU)
    hooks = [layer.register_forward_hook(keep) for layer in module.modules() if isinstance(layer, kinds)]
    try:
        with torch.enable_grad():
            logits = module.eval()(torch.from_numpy(images).requires_grad_())
            if not outputs:
                return None
            # The chosen class's lead over the rest: what all the logits share says nothing about it.
            lead = (logits.amax(1) - logits.mean(1)).sum()
            (gradient,) = torch.autograd.grad(lead, outputs[-1])
    finally:
        for hook in hooks:
            hook.remove()
    # Gradient times activation at each place, which, unlike Grad-CAM, also holds for a head that flattens.
    saliency = (gradient * outputs[-1]).sum(1).relu().detach()
    saliency /= saliency.amax((1, 2), keepdim=True).clamp(min=1e-12)
    return ActivationMaps(saliency.numpy(), outputs[0].detach().numpy())
