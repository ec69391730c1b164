"""Our model for small images: plain convolutions, which quantize well and which every NPU takes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

Layer = Sequence[int]
"""(output channels, kernel size, stride), and then the side of a max-pooling window if it has one."""

LAYERS: dict[str, list[Layer]] = {
    "least": [(8, 4, 2), (16, 3, 2), (16, 3, 2)],
    "tiny": [(16, 4, 2), (32, 3, 2), (64, 3, 2)],
    "fast": [(16, 4, 2), (32, 3, 2), (32, 3, 1), (64, 3, 2)],
    "default": [(32, 4, 2), (32, 3, 1), (64, 3, 2), (64, 3, 2)],
    "best": [(48, 3, 1, 2), (64, 3, 1), (128, 3, 1, 2), (128, 3, 1), (192, 3, 1, 2)],
}
_LARGEST_MAP = 8


def layers_for(width: str, size: tuple[int, int]) -> list[Layer]:
    """One of `LAYERS`, with more halving steps for images above 32 pixels."""
    layers = list(LAYERS[width])
    side = max(size) / 2 ** sum(2 in layer[2:] for layer in layers)
    while side > _LARGEST_MAP:
        layers.append((min(128, layers[-1][0] + 32), 3, 2))
        side /= 2
    return layers


def options_for(width: str, size: tuple[int, int], multi_label: bool) -> dict[str, Any]:
    layers = layers_for(width, size)
    # Before pooling, one place must see a whole object and have channels enough to name it.
    return {"layers": [*layers, (2 * layers[-1][0], 3, 1)], "pools": True} if multi_label else {"layers": layers}


class Compact(nn.Module):
    def __init__(
        self, classes: int, shape: tuple[int, int, int], layers: Sequence[Layer] | None = None, pools: bool = False
    ) -> None:
        """With `pools`, the head sees what is anywhere in the picture, as tags need."""
        super().__init__()
        height, width, channels = shape
        self.features = nn.Sequential()
        for outputs, kernel, stride, *pooling in layers or layers_for("default", (height, width)):
            kernel = min(kernel, height + 2, width + 2)
            convolution = nn.Conv2d(channels, outputs, kernel, stride, padding=1, bias=False)
            self.features.append(convolution)
            height, width = ((side + 2 - kernel) // stride + 1 for side in (height, width))
            if pooling and min(height, width) >= pooling[0]:
                self.features.append(nn.MaxPool2d(pooling[0]))
                height, width = height // pooling[0], width // pooling[0]
            self.features.extend([nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)])
            channels = outputs
        # Otherwise no global pooling: where a mark is can be the whole of the label.
        if pools:
            self.features.append(nn.MaxPool2d((height, width)))
            height = width = 1
        self.head = nn.Linear(channels * height * width, classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.features(images).flatten(1))
        return logits
