"""From the user's options and data to a model and a recipe."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from onnxferry.data import Dataset
from onnxferry.data.dataset import listed
from onnxferry.data.readers.named import NAMED_SETS
from onnxferry.errors import DataError, SettingError
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE, Preprocessing, Resize, Style
from onnxferry.system.storage import StrPath
from onnxferry_train.engine.augment import parse_augment
from onnxferry_train.models import ModelSpec, architecture, with_style_of
from onnxferry_train.models.compact import options_for
from onnxferry_train.models.pretrained import find_pretrained, is_pretrained
from onnxferry_train.recipes import Recipe, find_recipe
from onnxferry_train.weight_files import WeightFile

STRONG_MODEL = "timm/vit_small_patch14_dinov2.lvd142m"
STRONGEST_MODEL = "timm/vit_base_patch14_dinov2.lvd142m"
FAST_MODEL = "timm/mobilenetv3_large_100.ra_in1k"
NPU_MODEL = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
"""It has only convolutions and ReLUs, which lose least in the NPU's format."""

_PHOTO_MODELS = {"fast": FAST_MODEL, "default": STRONG_MODEL, "best": STRONGEST_MODEL}
_SIZES = {STRONG_MODEL: (168, 168), STRONGEST_MODEL: (224, 224)}
"""They were published for 518 pixels, which has up to ten times as many patches."""
_LARGEST_COMPACT_SIDE = 96


@dataclass(frozen=True)
class TrainingOptions:
    """The options of `onnxferry train`. None leaves the choice to the data and the recipe."""

    model: str | None = None
    recipe: str = "default"
    epochs: int | None = None
    size: tuple[int, int] | None = None
    resize: Resize | None = None
    style: Style | None = None
    augment: str | None = None
    weights: StrPath | None = None
    seed: int = 0
    device: str = "auto"
    target: str = "any"
    multi_label: bool = False


@dataclass(frozen=True)
class Plan:
    spec: ModelSpec
    recipe: Recipe
    weights: StrPath | None = None
    faster: ModelSpec | None = None
    """To take in its place, if the data shows that it is as accurate."""
    is_for_npu: bool = False


def make_plan(data: Dataset, options: TrainingOptions) -> Plan:
    _require_trainable(data)
    name = options.model or _default_model(data, options)
    recipe = find_recipe(options.recipe, name, data).fitted_to(len(data.train))
    if options.epochs is not None:
        if options.epochs < 1:
            raise SettingError(f"epochs must be 1 or more, not {options.epochs}.")
        recipe = replace(recipe, epochs=options.epochs, fine_tunes_from=None)
    if options.augment is not None:
        recipe = replace(recipe, augment=parse_augment(options.augment))
    has_a_choice = name == STRONG_MODEL and not (options.model or options.weights)
    faster = model_spec(FAST_MODEL, data, options) if has_a_choice else None
    spec = model_spec(name, data, options, recipe.width)
    return Plan(spec, recipe, options.weights, faster, options.target == "ryzen-ai")


def model_spec(name: str, data: Dataset, options: TrainingOptions, width: str = "default") -> ModelSpec:
    name = find_pretrained(name).name if is_pretrained(name) else name
    preprocessing = _preprocessing(name, data)
    preprocessing = replace(
        preprocessing,
        size=options.size or _SIZES.get(name, preprocessing.size),
        resize=options.resize or preprocessing.resize,
        style=options.style or preprocessing.style,
        white_level=data.white_level,
    )
    model_options: dict[str, Any] = find_pretrained(name).options_for_training() if is_pretrained(name) else {}
    if name == "compact":
        model_options = options_for(width, preprocessing.size, data.task.is_multi_label)
    return ModelSpec(name, data.labels, preprocessing, model_options, multi_label=data.task.is_multi_label)


def has_small_images(data: Dataset, options: TrainingOptions) -> bool:
    return max(options.size or data.image_size) <= LARGEST_SMALL_SIDE


def _default_model(data: Dataset, options: TrainingOptions) -> str:
    if has_small_images(data, options):
        return "compact"
    usual = NPU_MODEL if options.target == "ryzen-ai" else _PHOTO_MODELS.get(options.recipe, STRONG_MODEL)
    return _model_of(Path(options.weights), usual) if options.weights else usual


def _model_of(weights: Path, usual: str) -> str:
    """The default model for photos that the file's tensors fit best."""
    shapes = {(name.rpartition(".")[2], tensor.shape) for name, tensor in WeightFile.read(weights).tensors.items()}

    def matches(name: str) -> float:
        with torch.device("meta"):
            own = find_pretrained(name).build(2, Preprocessing((224, 224), 3)).state_dict()
        return sum((key.rpartition(".")[2], tensor.shape) in shapes for key, tensor in own.items()) / len(own)

    return max([usual, NPU_MODEL, *_PHOTO_MODELS.values()], key=matches)


def _preprocessing(name: str, data: Dataset) -> Preprocessing:
    shrink = min(1, _LARGEST_COMPACT_SIDE / max(data.image_size))
    height, width = (max(1, round(side * shrink)) for side in data.image_size)
    if is_pretrained(name):
        # The whole frame, since a centre crop would hide a defect at the edge.
        preprocessing = find_pretrained(name).whole_frame_preprocessing()
    else:
        preprocessing = architecture(name).preprocessing or Preprocessing((height, width), data.channels)
    return with_style_of(preprocessing, NAMED_SETS[data.named_set].preprocessing) if data.named_set else preprocessing


def _require_trainable(data: Dataset) -> None:
    if len(data.labels) < 2:
        raise DataError(f"{data.name} has only the class {data.labels[0]!r}; put each class in a folder of its own.")
    counts = data.task.counts(data.train.targets, len(data.labels))
    if empty := [label for label, count in zip(data.labels, counts, strict=True) if not count]:
        raise DataError(f"{data.name} has no training images of {listed(empty)}.")
