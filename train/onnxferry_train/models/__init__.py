"""The table of models. To add one, add its row here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from onnxferry.errors import require_choice
from onnxferry.preprocessing import Preprocessing
from onnxferry_train.models import pretrained
from onnxferry_train.models.compact import Compact
from onnxferry_train.models.tutorials import FashionCnn, LeNet


@dataclass(frozen=True)
class Architecture:
    build: Callable[..., nn.Module]
    """Takes the number of classes, the input's (height, width, channels), and any options."""
    preprocessing: Preprocessing | None = None
    """The input that the model was designed for; None if it fits itself to the data."""


MODELS = {
    "compact": Architecture(Compact),
    "fashion-cnn": Architecture(FashionCnn, Preprocessing((28, 28), 1)),
    "lenet": Architecture(LeNet, Preprocessing((28, 28), 1, mean=[0.1307], std=[0.3081])),
}


@dataclass(frozen=True)
class ModelSpec:
    """All that it takes to build a model again. A checkpoint stores one."""

    name: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    options: dict[str, Any] = field(default_factory=dict)

    def build(self) -> nn.Module:
        """The model, with random weights."""
        if pretrained.is_pretrained(self.name):
            return pretrained.build(self.name, len(self.labels), self.preprocessing, **self.options)
        return architecture(self.name).build(len(self.labels), self.preprocessing.shape, **self.options)


def architecture(name: str) -> Architecture:
    require_choice("model", name, [*MODELS, "timm/NAME", "torchvision/NAME"])
    return MODELS[name]


def with_style_of(preprocessing: Preprocessing, other: Preprocessing) -> Preprocessing:
    return replace(preprocessing, style=other.style, object_fraction=other.object_fraction)
