"""The libraries of pretrained models. To add one, write its `PublishedModel`, and list it here."""

from onnxferry_train.models.from_timm import TimmModel
from onnxferry_train.models.from_torchvision import TorchvisionModel
from onnxferry_train.models.from_transformers import TransformersModel, is_saved_model
from onnxferry_train.models.published import PublishedModel

_CLASSES: tuple[type[PublishedModel], ...] = (TimmModel, TorchvisionModel, TransformersModel)
LIBRARIES = {each.library: each for each in _CLASSES}


def is_pretrained(name: str) -> bool:
    library, slash, _ = name.partition("/")
    return (bool(slash) and library in LIBRARIES) or is_saved_model(name)


def find_pretrained(name: str) -> PublishedModel:
    if is_saved_model(name):
        return TransformersModel(name)
    library, _, short_name = name.partition("/")
    return LIBRARIES[library](short_name)
