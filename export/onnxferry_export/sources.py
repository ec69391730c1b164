"""Work out what `onnxferry export SOURCE` or `bench --source` was given, and load it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from onnxferry.data.named import NAMED_SETS
from onnxferry.errors import ModelError, SettingError
from onnxferry.labels import checked_labels
from onnxferry.metadata import ModelInfo
from onnxferry.plain_onnx import PlainOnnx, is_plain_onnx
from onnxferry.preprocessing import Preprocessing
from onnxferry.runs import CHECKPOINT_NAME
from onnxferry_export.factory import call_factory, names_factory
from onnxferry_export.self_description import require_same_order, stated_labels, stated_normalisation
from onnxferry_train.checkpoint import is_ours, load_checkpoint
from onnxferry_train.models import ModelSpec, architecture, pretrained, with_style_of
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
    weights: Path | None = None


@dataclass(frozen=True)
class Original:
    model: nn.Module | PlainOnnx
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    checkpoint: Path | None = None
    """The file that its weights came from, if onnxferry trained them."""


def load_module(source: str, architecture: str | None, weights: Path | None, info: ModelInfo) -> nn.Module | PlainOnnx:
    """The original of an export, which has the rest of what there is to know."""
    return load_source(source, Hints(architecture, info.labels, None, vars(info.preprocessing), weights)).model


def load_source(source: str, hints: Hints) -> Original:
    path = Path(source)
    if pretrained.is_pretrained(source) and not path.exists():
        return _from_name(source, hints)
    if names_factory(source):
        return _from_factory(source, hints)
    if not path.exists():
        raise ModelError(f"{source} does not exist, and is not timm/NAME, torchvision/NAME or package.module:factory.")
    if hints.weights:
        raise SettingError(f"--weights goes with a model's name or a factory; {source} has its own.")
    if path.is_dir() and not (path / CHECKPOINT_NAME).exists():
        raise ModelError(f"{path} has no {CHECKPOINT_NAME}: give a run from `onnxferry train`, or a weights file.")
    if path.is_dir() or is_ours(path):
        return _from_checkpoint(path, hints)
    return _from_onnx(path, hints) if path.suffix.lower() == ".onnx" else _from_state_dict(path, hints)


def _from_name(name: str, hints: Hints) -> Original:
    if hints.weights and is_ours(hints.weights):
        return _from_checkpoint(hints.weights, replace(hints, model=name))
    if hints.weights:
        labels = hints.labels or (None if hints.named_set else pretrained.native_labels(name))
        return _from_state_dict(hints.weights, replace(hints, model=name, labels=labels))
    native = pretrained.native_class_count(name)
    labels = checked_labels(hints.labels) if hints.labels else pretrained.native_labels(name)
    if len(labels) != native:
        raise SettingError(f"{name} has {native:,} classes, not {len(labels):,}: train it on yours first.")
    preprocessing = replace(pretrained.native_preprocessing(name), **hints.preprocessing)
    return Original(pretrained.build(name, native, preprocessing, download=True).eval(), labels, preprocessing)


def _from_factory(source: str, hints: Hints) -> Original:
    labels, preprocessing = _labels(hints, source), _preprocessing(None, hints, source)
    module = call_factory(source)
    if hints.weights:
        load_weights(module, read_state_dict(hints.weights), hints.weights)
    return Original(module, labels, preprocessing)


def _from_onnx(path: Path, hints: Hints) -> Original:
    if not is_plain_onnx(path):
        raise ModelError(f"{path} is already an onnxferry export: export its original instead.")
    plain = PlainOnnx.read(path)
    fixed: dict[str, Any] = {"channels": plain.channels} | ({"size": plain.size} if plain.size else {})
    if plain.dtype == "uint8":
        fixed |= {"mean": [0], "std": [1 / 255]}
    for name in ("channels", "size"):
        if name in fixed and hints.preprocessing.get(name, fixed[name]) != fixed[name]:
            raise SettingError(f"{path} fixes its {name} at {fixed[name]}, not {hints.preprocessing[name]}.")
    stated = {} if hints.preprocessing.keys() & {"mean", "std"} else stated_normalisation(plain)
    preprocessing = {**stated, **hints.preprocessing, **fixed}
    hints = replace(hints, labels=hints.labels or stated_labels(plain), preprocessing=preprocessing)
    return Original(plain, _labels(hints, path), _preprocessing(None, hints, path))


def _from_checkpoint(path: Path, hints: Hints) -> Original:
    checkpoint = load_checkpoint(path)
    spec = checkpoint.spec
    if hints.model not in (None, spec.name):
        raise SettingError(f"{path} holds a {spec.name} model, not {hints.model}; leave --model out.")
    labels = checked_labels(hints.labels) if hints.labels else spec.labels
    require_same_order(str(path), spec.labels, labels)
    preprocessing = replace(spec.preprocessing, **hints.preprocessing)
    for name in ("mean", "std"):
        if not np.allclose(getattr(preprocessing, name), trained := getattr(spec.preprocessing, name), atol=1e-3):
            raise SettingError(f"{path} was trained with the {name} {list(trained)}: leave --{name} out.")
    return Original(checkpoint.module, labels, preprocessing, path / CHECKPOINT_NAME if path.is_dir() else path)


def _from_state_dict(path: Path, hints: Hints) -> Original:
    weights = read_state_dict(path)
    if hints.model is None:
        raise SettingError(f"{path} holds bare weights: name their model with --model, such as fashion-cnn or lenet.")
    is_pretrained = pretrained.is_pretrained(hints.model)
    known = pretrained.native_preprocessing(hints.model) if is_pretrained else architecture(hints.model).preprocessing
    labels, preprocessing = _labels(hints, path), _preprocessing(known, hints, path)
    module = ModelSpec(hints.model, labels, preprocessing).build()
    load_weights(module, weights, path)
    return Original(module.eval(), labels, preprocessing)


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
        known = Preprocessing(**{"channels": 1 if hints.named_set else 3, **hints.preprocessing})
    if hints.named_set:
        known = with_style_of(known, NAMED_SETS[hints.named_set].preprocessing)
    return replace(known, **hints.preprocessing)
