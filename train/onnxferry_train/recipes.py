"""How long and how hard to train."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from torch import nn

from onnxferry.data import Dataset
from onnxferry.errors import SettingError, require_choice
from onnxferry_train.models.pretrained import is_pretrained

RECIPE_NAMES = ("fast", "default", "best", "tutorial")

_GENTLER = 0.25


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    least_steps: int = 0
    """A small data set gets more epochs, to reach this many steps."""
    augment: tuple[str, ...] = ()
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    weight_decay: float = 0.05
    label_smoothing: float = 0.1
    shuffle: bool = True
    most_epochs: int = 150
    width: str = "default"
    """The size of `compact`."""
    frozen_share: float | None = None
    """For a pretrained model, the share of its layers, from the input, that stay as they are."""
    fine_tunes_from: float | None = None
    """The share of mistakes by a new head alone from which fine-tuning is tried. None fine-tunes in any case."""
    adapts_to_data: bool = True
    """Whether a small data set changes the batch size and the epochs."""
    schedules_learning_rate: bool = True
    weights_rare_classes: bool = True
    mixed_precision: bool = True
    trains_on_validation: bool = False
    """With none left to choose by, the last epoch's weights are kept."""
    outlier_score: bool = True

    def fitted_to(self, images: int) -> "Recipe":
        if not self.adapts_to_data:
            return self
        batch_size = min(self.batch_size, max(32, images // 16))
        steps = math.ceil(images / batch_size)
        epochs = min(self.most_epochs, max(self.epochs, math.ceil(self.least_steps / steps)))
        return replace(self, batch_size=batch_size, epochs=epochs)

    def for_layers_of(self, pretrained: nn.Module) -> "Recipe":
        """A transformer's features are ruined by the rate that suits a network with batch norm."""
        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in pretrained.modules())
        return self if has_batch_norm else replace(self, learning_rate=self.learning_rate * _GENTLER)


_FROM_SCRATCH = {
    "fast": Recipe(3, 192, 3e-3, 140, optimiser="muon", width="fast"),
    "default": Recipe(7, 128, 3e-3, 320, ("shift",), optimiser="muon"),
    "best": Recipe(15, 128, 3e-3, 1500, ("shift", "erase"), optimiser="muon", width="best"),
}
# Digits need far less, and a garment in a mirror is the same garment.
_COMPACT_ON_NAMED_SETS: dict[tuple[str | None, str], Recipe] = {
    ("mnist", "fast"): replace(_FROM_SCRATCH["fast"], epochs=2, width="tiny"),
    ("fashion-mnist", "best"): replace(_FROM_SCRATCH["best"], epochs=22, augment=("shift", "flip", "erase")),
}
# A tag says what is in a picture but not where, which takes more steps to learn.
_COMPACT_ON_TAGS = {
    name: replace(recipe, batch_size=32, least_steps=4 * recipe.least_steps, label_smoothing=0.02)
    for name, recipe in _FROM_SCRATCH.items()
}
# Each starts by fitting a new head, which is all that `fast` does.
_FROM_PRETRAINED = {
    "fast": Recipe(0, 16, 2e-4, frozen_share=0.5),
    "default": Recipe(3, 16, 1.5e-4, 380, ("rotate", "light"), most_epochs=12, frozen_share=0.5, fine_tunes_from=0.08),
    "best": Recipe(
        8, 16, 2e-4, 800, ("shift", "rotate", "light"), most_epochs=30, frozen_share=0.0, fine_tunes_from=0.04
    ),
}
_AS_TUTORIALS_TRAIN = partial(
    Recipe,
    weight_decay=0,
    label_smoothing=0,
    adapts_to_data=False,
    schedules_learning_rate=False,
    weights_rare_classes=False,
    mixed_precision=False,
    trains_on_validation=True,
    outlier_score=False,
)
_TUTORIALS = {
    "fashion-cnn": _AS_TUTORIALS_TRAIN(30, 100, 1e-3, shuffle=False),
    "lenet": _AS_TUTORIALS_TRAIN(5, 100, 1e-2, optimiser="sgd"),
}


def find_recipe(name: str, model: str, data: Dataset) -> Recipe:
    require_choice("recipe", name, RECIPE_NAMES)
    if name == "tutorial":
        if model not in _TUTORIALS:
            raise SettingError(f"The tutorial recipe goes only with --model {' or '.join(_TUTORIALS)}.")
        return _TUTORIALS[model]
    if model == "compact" and data.task.is_multi_label:
        return _COMPACT_ON_TAGS[name]
    if model == "compact" and (data.named_set, name) in _COMPACT_ON_NAMED_SETS:
        return _COMPACT_ON_NAMED_SETS[data.named_set, name]
    recipe = (_FROM_PRETRAINED if is_pretrained(model) else _FROM_SCRATCH)[name]
    # Muon needs a batch norm after each layer, which these lack.
    return replace(recipe, optimiser="adamw", learning_rate=2e-3) if model in _TUTORIALS else recipe
