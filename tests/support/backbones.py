"""Stand-ins for pretrained backbones, so that choices between them can be tested without a network."""

import timm
import torch
from torch import nn


class Backbone(nn.Module):
    """It sees the mean colour of each cell of a grid. With one cell, it cannot tell left from right."""

    def __init__(self, classes, cells):
        super().__init__()
        self.first, self.pool = nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(cells)
        self.first.weight.data = torch.eye(3)[..., None, None]
        self.middle, self.head = nn.Linear(3 * cells**2, 16), nn.Linear(16, classes)

    def forward(self, images):
        return self.head(self.middle(self.pool(self.first(images)).flatten(1)))


def install(monkeypatch, cells):
    """`cells` is by a word in the model's name. Returns the names whose weights are downloaded."""
    downloaded = []

    def create_model(name, pretrained, num_classes, **options):
        count = next((count for word, count in cells.items() if word in name), None)
        if count is None:
            raise ConnectionError("no route to the hub")
        downloaded.extend([name] * pretrained)
        return Backbone(num_classes, count)

    monkeypatch.setattr(timm, "create_model", create_model)
    return downloaded
