"""The libraries of pretrained models. To add one, write its `PublishedModel`, and list it here."""

from onnxferry_train.models.from_timm import TimmModel
from onnxferry_train.models.from_torchvision import TorchvisionModel
from onnxferry_train.models.published import PublishedModel

_CLASSES: tuple[type[PublishedModel], ...] = (TimmModel, TorchvisionModel)
LIBRARIES = {each.library: each for each in _CLASSES}


def is_pretrained(name: str) -> bool:
    library, slash, _ = name.partition("/")
    return bool(slash) and library in LIBRARIES


def find_pretrained(name: str) -> PublishedModel:
    library, _, short_name = name.partition("/")
    return LIBRARIES[library](short_name)
