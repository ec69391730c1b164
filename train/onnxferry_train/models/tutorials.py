"""The networks of two well-known tutorials. Their layer names are fixed, so that users' weights load."""

import torch
from torch import nn
from torch.nn import functional

from onnxferry.errors import SettingError


class FashionCnn(nn.Module):
    def __init__(self, classes: int, shape: tuple[int, int, int] = (28, 28, 1)) -> None:
        super().__init__()
        height, width = ((side // 2 - 2) // 2 for side in shape[:2])
        _require_room("fashion-cnn", height, width, least=8)
        self.layer1 = nn.Sequential(
            nn.Conv2d(shape[2], 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.layer2 = nn.Sequential(nn.Conv2d(32, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        self.fc1 = nn.Linear(64 * height * width, 600)
        self.drop = nn.Dropout(0.25)
        self.fc2 = nn.Linear(600, 120)
        self.fc3 = nn.Linear(120, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.layer2(self.layer1(images)).flatten(1)
        logits: torch.Tensor = self.fc3(self.fc2(self.drop(self.fc1(features))))
        return logits


class LeNet(nn.Module):
    def __init__(self, classes: int, shape: tuple[int, int, int] = (28, 28, 1)) -> None:
        super().__init__()
        height, width = (((side - 4) // 2 - 4) // 2 for side in shape[:2])
        _require_room("lenet", height, width, least=16)
        self.conv1 = nn.Conv2d(shape[2], 20, 5)
        self.conv2 = nn.Conv2d(20, 50, 5)
        self.fc1 = nn.Linear(50 * height * width, 500)
        self.fc2 = nn.Linear(500, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = functional.max_pool2d(self.conv1(images).relu(), 2)
        features = functional.max_pool2d(self.conv2(features).relu(), 2)
        logits: torch.Tensor = self.fc2(self.fc1(features.flatten(1)).relu())
        return logits


def _require_room(name: str, height: int, width: int, least: int) -> None:
    if min(height, width) < 1:
        raise SettingError(f"{name} needs images of at least {least}x{least} pixels.")
