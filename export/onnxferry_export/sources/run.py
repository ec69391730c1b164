"""A run that onnxferry trained, or its checkpoint."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxferry.errors import ModelError, SettingError
from onnxferry.model.labels import checked_labels
from onnxferry.model.runs import CHECKPOINT_NAME
from onnxferry_export.conversion.self_description import require_same_order
from onnxferry_export.sources.source_model import SourceModel, SourceOptions
from onnxferry_train.checkpoint import is_ours, load_checkpoint


def names_run(source: str) -> bool:
    return Path(source).is_dir() or is_ours(Path(source))


def load_run(source: str, options: SourceOptions) -> SourceModel:
    path = Path(source)
    if path.is_dir() and not (path / CHECKPOINT_NAME).exists():
        raise ModelError(f"{path} has no {CHECKPOINT_NAME}: give a run from `onnxferry train`, or a weights file.")
    checkpoint = load_checkpoint(path)
    spec = checkpoint.spec
    if options.architecture not in (None, spec.name):
        raise SettingError(f"{path} holds a {spec.name} model, not {options.architecture}; leave --model out.")
    labels = checked_labels(options.labels) if options.labels else spec.labels
    require_same_order(str(path), spec.labels, labels)
    preprocessing = replace(spec.preprocessing, **options.preprocessing)
    for name in ("mean", "std"):
        if not np.allclose(getattr(preprocessing, name), trained := getattr(spec.preprocessing, name), atol=1e-3):
            raise SettingError(f"{path} was trained with the {name} {list(trained)}: leave --{name} out.")
    return SourceModel(checkpoint.module, labels, preprocessing, path / CHECKPOINT_NAME if path.is_dir() else path)
