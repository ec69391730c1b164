"""The models that a teacher can be distilled into, and how each is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from onnxferry.data import Dataset
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE, Preprocessing
from onnxferry_train.engine.devices import has_fast_bf16
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.compact import LAYERS
from onnxferry_train.models.pretrained import is_pretrained
from onnxferry_train.plan import (
    FAST_MODEL,
    NPU_MODEL,
    STRONG_MODEL,
    TrainingOptions,
    has_small_images,
    model_spec,
)
from onnxferry_train.recipes import Recipe, find_recipe


class Backbone(NamedTuple):
    sides: Sequence[int]
    usual_sides: Sequence[int]
    """Those that are tried when there is no budget."""
    images_at_224: int
    """How many it is shown, at that size, so that each backbone takes about as long."""


_BACKBONES = {
    NPU_MODEL: Backbone(range(64, 289, 32), (96, 160, 224), 24_000),
    "timm/mobilenetv2_100.ra_in1k": Backbone(range(96, 289, 32), (), 9_000),
    FAST_MODEL: Backbone(range(128, 289, 32), (224,), 9_000),
    "timm/mobilenetv3_small_050.lamb_in1k": Backbone(range(64, 289, 32), (), 30_000),
    STRONG_MODEL: Backbone(range(84, 169, 28), (112, 168), 4_000),
}
_ANY_OTHER = Backbone(range(64, 289, 32), (96, 160, 224), 10_000)
_COMPACT_SIDE_FOR_PHOTOS = 64

_FROM_PRETRAINED = Recipe(1, 32, 2e-4, optimiser="muon", weight_decay=0.01, frozen_share=0.15)
_LENGTHS = {"fast": 0.25, "default": 1, "best": 3}
_TRIAL_SHARE = 0.05
_TEACHER_ROWS, _MOST_VIEWS, _MOST_EPOCHS = 19_200, 64, 4


@dataclass(frozen=True)
class Family:
    """One architecture, from its cheapest form to its dearest."""

    specs: list[ModelSpec]
    usual: list[ModelSpec]

    @property
    def differs_in_size(self) -> bool:
        """Whether its forms differ in their input, and not in their weights."""
        return self.specs[0].preprocessing.size != self.specs[-1].preprocessing.size


def families(data: Dataset, options: TrainingOptions) -> list[list[Family]]:
    """In ranks. A later rank is far less accurate, and is for budgets that no earlier one meets."""
    if options.model:
        return [[_family(options.model, data, options)]]
    if has_small_images(data, options):
        return [[_family("compact", data, options)]]
    names = [NPU_MODEL] if options.target == "ryzen-ai" else _BACKBONES
    small = replace(options, size=options.size or (_COMPACT_SIDE_FOR_PHOTOS,) * 2)
    return [[_family(name, data, options) for name in names], [_family("compact", data, small)]]


def training_length(recipe_name: str, device: torch.device) -> float:
    """As a multiple of the usual one. A CPU without bf16 takes twice as long over each image."""
    return _LENGTHS[recipe_name] * (0.5 if device.type == "cpu" and not has_fast_bf16(device) else 1)


def views_for(images: int, teacher: Preprocessing, length: float) -> int:
    """How many of each image the teacher is shown."""
    # A model of small or centred images has never seen one cropped or turned, and has nothing to teach about it.
    if teacher.style == "centred" or max(teacher.size) <= LARGEST_SMALL_SIDE:
        return 1
    return int(np.clip(length * _TEACHER_ROWS // images, 1, _MOST_VIEWS))


def student_recipe(
    spec: ModelSpec, options: TrainingOptions, job: TrainingJob, images: int, views: int, is_trial: bool
) -> tuple[Recipe, int]:
    """The recipe, and how many of the `views` of each image it uses."""
    if is_pretrained(spec.name):
        area = np.prod(spec.preprocessing.size) / 224**2
        # The NPU has one kind of student, so no time goes on trials.
        is_alone = options.target == "ryzen-ai"
        length = _LENGTHS[options.recipe] if is_alone else training_length(options.recipe, job.context.device)
        shown = length * _BACKBONES.get(spec.name, _ANY_OTHER).images_at_224 / area
        passes = min(shown / images, _MOST_EPOCHS * views) * (_TRIAL_SHARE if is_trial else 1)
        epochs = int(np.ceil(passes / views))
        recipe, views = replace(_FROM_PRETRAINED, epochs=epochs), max(1, round(passes / epochs))
    else:
        recipe = find_recipe(options.recipe, spec.name, job.data).fitted_to(views * images)
    return (recipe if is_trial or options.epochs is None else replace(recipe, epochs=options.epochs)), views


def _family(name: str, data: Dataset, options: TrainingOptions) -> Family:
    if name == "compact":
        specs = [model_spec(name, data, options, width) for width in LAYERS]
    elif options.size or not is_pretrained(name):
        specs = [model_spec(name, data, options)]
    else:
        backbone = _BACKBONES.get(name, _ANY_OTHER)
        sized = {side: model_spec(name, data, replace(options, size=(side, side))) for side in backbone.sides}
        return Family(list(sized.values()), [sized[side] for side in backbone.usual_sides])
    return Family(specs, specs)
