"""A PyTorch module that is quick to export."""

import torch
from torch import nn

from onnxferry import Preprocessing

PREPROCESSING = Preprocessing((10, 12), 3, [0.4, 0.5, 0.6], [0.2, 0.3, 0.4])

LABELS = ["猫", "Größe", "c"]


def tiny(outputs=3, *tail):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(480, outputs), *tail)
