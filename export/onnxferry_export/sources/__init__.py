"""What `export SOURCE` and `bench --source` take. To add a kind, write its file here, and list it in `SOURCES`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import nn

from onnxferry.errors import ModelError, SettingError
from onnxferry.model.metadata import ModelInfo
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry_export.sources.factory import load_factory, names_factory
from onnxferry_export.sources.onnx_file import load_onnx, names_onnx
from onnxferry_export.sources.pretrained import load_pretrained, names_pretrained
from onnxferry_export.sources.run import load_run, names_run
from onnxferry_export.sources.source_model import SourceModel, SourceOptions
from onnxferry_export.sources.state_dict import load_state_dict, names_weights

__all__ = ["SourceModel", "SourceOptions", "load_module", "load_source"]


class SourceKind(NamedTuple):
    matches: Callable[[str], bool]
    load: Callable[[str, SourceOptions], SourceModel]
    takes_weights: bool = False


SOURCES = (
    SourceKind(names_pretrained, load_pretrained, takes_weights=True),
    SourceKind(names_factory, load_factory, takes_weights=True),
    SourceKind(names_onnx, load_onnx),
    SourceKind(names_run, load_run),
    SourceKind(names_weights, load_state_dict),
)
"""The first that matches loads it."""


def load_source(source: str, options: SourceOptions) -> SourceModel:
    kind = next((kind for kind in SOURCES if kind.matches(source)), None)
    if kind is None:
        raise ModelError(
            f"{source} does not exist, and is not timm/NAME, torchvision/NAME, hf/OWNER/NAME or package.module:factory."
        )
    if options.weights and not kind.takes_weights:
        raise SettingError(f"--weights goes with a model's name or a factory; {source} has its own.")
    return kind.load(source, options)


def load_module(source: str, architecture: str | None, weights: Path | None, info: ModelInfo) -> nn.Module | PlainOnnx:
    """The original of an export, which has the rest of what there is to know."""
    return load_source(source, SourceOptions(architecture, info.labels, None, vars(info.preprocessing), weights)).module
