"""Build a module from the user's own code, named as `package.module:factory` or `file.py:factory`."""

import pkgutil
import re
import sys
from pathlib import Path

from torch import nn

from onnxferry.errors import ModelError, first_line
from onnxferry_export.sources.source_model import SourceModel, SourceOptions, labels_from, preprocessing_from
from onnxferry_train.weight_files import WeightFile
from onnxferry_train.weights import load_weights


def names_factory(source: str) -> bool:
    return re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", source) is not None and not Path(source).exists()


def call_factory(source: str) -> nn.Module:
    where, _, name = source.rpartition(":")
    is_file = where.endswith(".py") and Path(where).is_file()
    # It stays on the path, where the benchmark's child processes also need it.
    sys.path.insert(0, str(Path(where).resolve().parent if is_file else Path.cwd()))
    try:
        found = pkgutil.resolve_name(f"{Path(where).stem if is_file else where}:{name}")
        module = found if isinstance(found, nn.Module) else found()
    except Exception as error:  # The user's code can raise anything.
        raise ModelError(f"Cannot build {source}: {type(error).__name__}: {first_line(error)}.") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"{source} gives a {type(module).__name__}, not a torch.nn.Module.")
    return module


def load_factory(source: str, options: SourceOptions) -> SourceModel:
    weights = WeightFile.read(options.weights) if options.weights else None
    labels, preprocessing = labels_from(options, source, weights), preprocessing_from(None, options, source)
    module = call_factory(source)
    if weights:
        load_weights(module, weights)
    return SourceModel(module, labels, preprocessing)
