"""An ONNX classifier from elsewhere."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxferry.errors import ModelError, SettingError
from onnxferry.model.plain_onnx import PlainOnnx, is_plain_onnx
from onnxferry_export.conversion.self_description import stated_labels, stated_normalisation
from onnxferry_export.sources.source_model import SourceModel, SourceOptions, labels_from, preprocessing_from


def names_onnx(source: str) -> bool:
    return source.lower().endswith(".onnx") and Path(source).exists()


def load_onnx(source: str, options: SourceOptions) -> SourceModel:
    path = Path(source)
    if not is_plain_onnx(path):
        raise ModelError(f"{path} is already an onnxferry export: export its original instead.")
    plain = PlainOnnx.read(path)
    fixed: dict[str, Any] = {"channels": plain.channels} | ({"size": plain.size} if plain.size else {})
    if plain.dtype == "uint8":
        fixed |= {"mean": [0], "std": [1 / 255]}
    for name in ("channels", "size"):
        if name in fixed and options.preprocessing.get(name, fixed[name]) != fixed[name]:
            raise SettingError(f"{path} fixes its {name} at {fixed[name]}, not {options.preprocessing[name]}.")
    stated = {} if options.preprocessing.keys() & {"mean", "std"} else stated_normalisation(plain)
    preprocessing = {**stated, **options.preprocessing, **fixed}
    options = replace(options, labels=options.labels or stated_labels(plain), preprocessing=preprocessing)
    return SourceModel(plain, labels_from(options, path), preprocessing_from(None, options, path))
