"""A published model by its name, such as `timm/resnet18`."""

from dataclasses import replace
from pathlib import Path

from onnxferry.errors import SettingError
from onnxferry.model.labels import checked_labels
from onnxferry_export.sources.run import load_run
from onnxferry_export.sources.source_model import SourceModel, SourceOptions
from onnxferry_export.sources.state_dict import load_state_dict
from onnxferry_train.checkpoint import is_ours
from onnxferry_train.models.from_transformers import is_saved_model
from onnxferry_train.models.pretrained import find_pretrained, is_pretrained
from onnxferry_train.weight_files import WeightFile


def names_pretrained(source: str) -> bool:
    return is_saved_model(source) or (is_pretrained(source) and not Path(source).exists())


def load_pretrained(name: str, options: SourceOptions) -> SourceModel:
    published = find_pretrained(name)
    if options.weights and is_ours(options.weights):
        return load_run(str(options.weights), replace(options, architecture=published.name))
    if options.weights:
        is_said = options.labels or options.named_set or WeightFile.read(options.weights).labels
        labels = options.labels if is_said else published.labels()
        return load_state_dict(str(options.weights), replace(options, architecture=name, labels=labels))
    native = published.class_count()
    if published.is_multi_label() and not options.multi_label:
        raise SettingError(f"{name} gives several labels to an image: give --multi-label.")
    if not native:
        raise SettingError(
            f"{name} has no head that gives classes: train one with `onnxferry ship DATA --model {name}`."
        )
    labels = checked_labels(options.labels) if options.labels else published.labels()
    if len(labels) != native:
        raise SettingError(f"{name} has {native:,} classes, not {len(labels):,}: train it on yours first.")
    preprocessing = replace(published.native_preprocessing(), **options.preprocessing)
    return SourceModel(published.build(native, preprocessing, download=True).eval(), labels, preprocessing)
