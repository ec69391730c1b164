"""Work out what `onnxferry export SOURCE` or `bench --source` was given, and load it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn

from onnxferry.data.named import NAMED_SETS
from onnxferry.errors import ModelError, SettingError
from onnxferry.labels import checked_labels
from onnxferry.preprocessing import Preprocessing
from onnxferry_train.checkpoint import CHECKPOINT_NAME, is_ours, load_checkpoint
from onnxferry_train.models import ModelSpec, architecture, with_style_of
from onnxferry_train.weights import load_weights, read_state_dict


@dataclass(frozen=True)
class Hints:
    """What the user has said about a source that does not describe itself."""

    model: str | None = None
    labels: Sequence[str] | None = None
    named_set: str | None = None
    """The named set that the model was trained on, which gives labels and a style."""
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Preprocessing` that the user has set."""


@dataclass(frozen=True)
class Original:
    model: nn.Module
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    named_set: str | None = None


def load_source(source: str, hints: Hints) -> Original:
    path = Path(source)
    if path.is_dir() and not (path / CHECKPOINT_NAME).exists():
        raise ModelError(f"{path} has no {CHECKPOINT_NAME}: give a run from `onnxferry train`, or a weights file.")
    if path.is_dir() or is_ours(path):
        return _from_checkpoint(path, hints)
    if not path.exists():
        raise ModelError(f"{source} does not exist.")
    return _from_state_dict(path, hints)


def _from_checkpoint(path: Path, hints: Hints) -> Original:
    checkpoint = load_checkpoint(path)
    spec = checkpoint.spec
    if hints.model not in (None, spec.name):
        raise SettingError(f"{path} holds a {spec.name} model, not {hints.model}; leave --model out.")
    labels = checked_labels(hints.labels) if hints.labels else spec.labels
    preprocessing = replace(spec.preprocessing, **hints.preprocessing)
    return Original(checkpoint.module, labels, preprocessing, checkpoint.named_set)


def _from_state_dict(path: Path, hints: Hints) -> Original:
    weights = read_state_dict(path)
    if hints.model is None:
        raise SettingError(f"{path} holds bare weights: name their model with --model, such as fashion-cnn or lenet.")
    labels = _labels(hints, path)
    preprocessing = _preprocessing(architecture(hints.model).preprocessing, hints, path)
    module = ModelSpec(hints.model, labels, preprocessing).build()
    load_weights(module, weights, path)
    return Original(module.eval(), labels, preprocessing, hints.named_set)


def _labels(hints: Hints, source: object) -> tuple[str, ...]:
    if hints.labels:
        return checked_labels(hints.labels)
    if hints.named_set:
        return NAMED_SETS[hints.named_set].labels
    raise SettingError(
        f"{source} does not say its labels, and their order is never guessed: give --labels, "
        "as a file, a list with commas or a named set."
    )


def _preprocessing(known: Preprocessing | None, hints: Hints, source: object) -> Preprocessing:
    if known is None:
        if missing := [f"--{name}" for name in ("size", "mean", "std") if name not in hints.preprocessing]:
            raise SettingError(
                f"{source} does not say how its images are prepared, and that is never guessed: "
                f"give {', '.join(missing)}. For pixels scaled to 0..1, that is --mean 0 --std 1."
            )
        known = Preprocessing(**hints.preprocessing)
    if hints.named_set:
        known = with_style_of(known, NAMED_SETS[hints.named_set].preprocessing)
    return replace(known, **hints.preprocessing)
