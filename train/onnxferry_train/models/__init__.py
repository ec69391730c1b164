"""The table of models. To add one, add its row here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from onnxferry.errors import require_choice
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.tasks import Task, task_for
from onnxferry_train.models.compact import Compact
from onnxferry_train.models.head import give_prototypes
from onnxferry_train.models.pretrained import LIBRARIES, find_pretrained, is_pretrained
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
    prototypes: int = 0
    """How many its head has, for the outlier score."""
    multi_label: bool = False

    @property
    def task(self) -> Task:
        return task_for(self.multi_label)

    @property
    def description(self) -> str:
        layers = self.options.get("layers")
        width = f" of {'-'.join(str(layer[0]) for layer in layers)} channels" if layers else ""
        return "{}{} at {}x{}".format(self.name, width, *self.preprocessing.size)

    def build(self) -> nn.Module:
        """The model, with random weights."""
        if is_pretrained(self.name):
            module = find_pretrained(self.name).build(len(self.labels), self.preprocessing, **self.options)
        else:
            module = architecture(self.name).build(len(self.labels), self.preprocessing.shape, **self.options)
        if self.prototypes:
            give_prototypes(module, self.prototypes)
        return module


def architecture(name: str) -> Architecture:
    require_choice("model", name, [*MODELS, *(f"{library}/NAME" for library in LIBRARIES)])
    return MODELS[name]


def with_style_of(preprocessing: Preprocessing, other: Preprocessing) -> Preprocessing:
    return replace(preprocessing, style=other.style, object_fraction=other.object_fraction)
