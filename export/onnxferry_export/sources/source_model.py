"""A model to export, and what the user has said about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from onnxferry.data.readers.named import NAMED_SETS
from onnxferry.errors import SettingError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.labels import checked_labels
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry_export.conversion.self_description import require_same_order
from onnxferry_train.models import with_style_of
from onnxferry_train.weight_files import WeightFile


@dataclass(frozen=True)
class SourceOptions:
    """What the user has said about a source that does not describe itself."""

    architecture: str | None = None
    labels: Sequence[str] | None = None
    named_set: str | None = None
    """The named set that the model was trained on, which gives labels and a style."""
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Preprocessing` that the user has set."""
    weights: Path | None = None
    multi_label: bool = False


@dataclass(frozen=True)
class SourceModel:
    module: nn.Module | PlainOnnx
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    checkpoint: Path | None = None
    """The file that its weights came from, if onnxferry trained them."""


def labels_from(options: SourceOptions, source: object, weights: WeightFile | None = None) -> tuple[str, ...]:
    given = options.labels or (NAMED_SETS[options.named_set].labels if options.named_set else None)
    if weights and weights.labels and given:
        require_same_order(str(weights.path), weights.labels, given)
    if labels := given or (weights and weights.labels):
        return checked_labels(labels)
    raise SettingError(
        f"{source} does not say its labels, and their order is never guessed: give --labels, "
        "as a file, a list with commas or a named set."
    )


def preprocessing_from(known: Preprocessing | None, options: SourceOptions, source: object) -> Preprocessing:
    if known is None:
        if missing := [f"--{name}" for name in ("size", "mean", "std") if name not in options.preprocessing]:
            raise SettingError(
                f"{source} does not say how its images are prepared, and that is never guessed: "
                f"give {', '.join(missing)}. For pixels scaled to 0..1, that is --mean 0 --std 1."
            )
        known = Preprocessing(**{"channels": 1 if options.named_set else 3, **options.preprocessing})
    if options.named_set:
        known = with_style_of(known, NAMED_SETS[options.named_set].preprocessing)
    return replace(known, **options.preprocessing)
