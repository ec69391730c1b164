"""The optimisers that a recipe asks for."""

import math

import torch
from torch import nn

from onnxferry_train.engine.muon import Muon, PretrainedMuon
from onnxferry_train.recipes import Recipe

_MUON_RATE, _PRETRAINED_MUON_RATE = 0.05, 0.002
_FEW_INPUTS = 8


def freeze_early_layers(module: nn.Module, recipe: Recipe) -> None:
    parameters = list(module.parameters())
    for parameter in parameters[: int((recipe.frozen_share or 0) * len(parameters))]:
        parameter.requires_grad_(False)


def optimisers_for(module: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    if recipe.optimiser == "sgd":
        return [torch.optim.SGD(parameters, recipe.learning_rate, momentum=0.9)]
    filters = [parameter for parameter in parameters if parameter.ndim == 4] if recipe.optimiser == "muon" else []
    # A first or depthwise convolution has too few inputs for an orthogonal update to make sense.
    is_pretrained = recipe.frozen_share is not None
    filters = [each for each in filters if each.shape[1] > _FEW_INPUTS] if is_pretrained else filters[1:]
    others = [parameter for parameter in parameters if all(parameter is not taken for taken in filters)]
    adamw = torch.optim.AdamW(others, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    if not filters:
        return [adamw]
    if is_pretrained:
        return [adamw, PretrainedMuon(filters, _PRETRAINED_MUON_RATE)]
    return [adamw, Muon(filters, _MUON_RATE * math.sqrt(recipe.batch_size / 128))]
