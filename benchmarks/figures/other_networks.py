"""Small networks of other shapes than those that the rewrites were written for."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

from onnxferry import Preprocessing
from onnxferry.data import Dataset

_STEPS, _BATCH = 400, 64


def _unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _vgg() -> nn.Module:
    features = _unit(3, 32), nn.MaxPool2d(2), _unit(32, 64), nn.MaxPool2d(2), _unit(64, 128), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 10))


def _strided() -> nn.Module:
    features = _unit(3, 24, 5, 2), _unit(24, 40, 3, 2), _unit(40, 72, 3, 2), _unit(72, 72)
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(72, 10))


def _residual() -> nn.Module:
    features = _unit(1, 16), nn.MaxPool2d(2), BasicBlock(16, 16), _unit(16, 48, 3, 2), BasicBlock(48, 48)
    return nn.Sequential(*features, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(48 * 5 * 4, 10))


NETWORKS: dict[str, tuple[Callable[[], nn.Module], Preprocessing]] = {
    "vgg": (_vgg, Preprocessing((32, 32), 3, [0.49, 0.48, 0.45], [0.25, 0.24, 0.26])),
    "strided": (_strided, Preprocessing((64, 64), 3, [0.5], [0.5])),
    "residual": (_residual, Preprocessing((42, 34), 1)),
}


def trained_network(name: str, data: Dataset, run: Path) -> tuple[nn.Module, Preprocessing]:
    build, preprocessing = NETWORKS[name]
    torch.manual_seed(0)
    module, weights = build(), run / "weights.pt"
    if not weights.exists():
        optimiser = torch.optim.AdamW(module.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=_STEPS)
        for rows in torch.randint(len(data.train), (_STEPS, _BATCH)).numpy():
            samples = data.train.take(rows)
            images = torch.from_numpy(preprocessing.normalise(samples.pixels(preprocessing)))
            optimiser.zero_grad()
            nn.functional.cross_entropy(module(images), torch.from_numpy(samples.targets)).backward()
            optimiser.step()
            schedule.step()
        run.mkdir(parents=True, exist_ok=True)
        torch.save(module.state_dict(), weights)
    module.load_state_dict(torch.load(weights))
    return module.eval(), preprocessing
