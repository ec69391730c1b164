"""Bare weights, for a model that the user names."""

from pathlib import Path

from onnxferry.errors import SettingError
from onnxferry_export.sources.source_model import SourceModel, SourceOptions, labels_from, preprocessing_from
from onnxferry_train.models import ModelSpec, architecture
from onnxferry_train.models.pretrained import find_pretrained, is_pretrained
from onnxferry_train.weight_files import WeightFile, without_choice
from onnxferry_train.weights import load_weights


def names_weights(source: str) -> bool:
    return without_choice(Path(source))[0].exists()


def load_state_dict(source: str, options: SourceOptions) -> SourceModel:
    path = Path(source)
    weights = WeightFile.read(path)
    if options.architecture is None:
        raise SettingError(f"{path} holds bare weights: name their model with --model, such as fashion-cnn or lenet.")
    name = options.architecture
    known = find_pretrained(name).native_preprocessing() if is_pretrained(name) else architecture(name).preprocessing
    labels, preprocessing = labels_from(options, path, weights), preprocessing_from(known, options, path)
    module = ModelSpec(name, labels, preprocessing).build()
    load_weights(module, weights)
    return SourceModel(module.eval(), labels, preprocessing)
