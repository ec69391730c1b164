"""torchvision's models, as `NAME` or `NAME.WEIGHTS`. It is imported only when one is asked for."""

from dataclasses import replace
from typing import Any

from torch import nn

from onnxferry.errors import SettingError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.labels import made_distinct
from onnxferry_train.models.head import head_of
from onnxferry_train.models.published import PublishedModel


class TorchvisionModel(PublishedModel):
    library = "torchvision"

    def __init__(self, short_name: str) -> None:
        from torchvision import models

        super().__init__(short_name)
        self._architecture, _, tag = short_name.partition(".")
        self._require_known(self._architecture, models.list_models(models))
        choices = models.get_model_weights(self._architecture).__members__
        if (tag.upper() or "DEFAULT") not in choices:
            raise SettingError(
                f"torchvision's {self._architecture} has no weights {tag!r}; choose from {', '.join(choices)}."
            )
        self._weights = choices[tag.upper() or "DEFAULT"]

    def build(self, classes: int, preprocessing: Preprocessing, download: bool = False, **options: Any) -> nn.Module:
        from torchvision import models

        # These two change their input and shed a second output only when given pretrained weights.
        as_pretrained = {"transform_input": True, "init_weights": False}
        settings: dict[str, Any] = (
            as_pretrained if self._architecture in ("googlenet", "inception_v3") and not download else {}
        )
        if self._architecture == "googlenet" and not download:
            settings["aux_logits"] = False
        if self._architecture.startswith("vit_"):  # Its position embeddings are as many as its weights had.
            settings["image_size"] = self._weights.meta["min_size"][0]
        with self._fetching():
            module: nn.Module = models.get_model(
                self._architecture, weights=self._weights if download else None, **settings
            )
        if classes != self.class_count():
            _replace_head(module, classes)
        if options.get("linear_head"):
            _drop_relu_after_head(module)
        return module

    def labels(self) -> tuple[str, ...]:
        return made_distinct(self._weights.meta["categories"])

    def class_count(self) -> int:
        return len(self._weights.meta["categories"])

    def whole_frame_preprocessing(self) -> Preprocessing:
        preset = self._weights.transforms()
        return Preprocessing((preset.crop_size[0],) * 2, 3, preset.mean, preset.std)

    def native_preprocessing(self) -> Preprocessing:
        preset = self._weights.transforms()
        return replace(
            self.whole_frame_preprocessing(),
            resize="crop",
            interpolation=preset.interpolation.value,
            crop_fraction=min(1.0, preset.crop_size[0] / preset.resize_size[0]),
        )

    def weights_address(self) -> str:
        return str(self._weights.url)

    def options_for_training(self) -> dict[str, Any]:
        return {"linear_head": True}


def _replace_head(module: nn.Module, classes: int) -> None:
    name, old = head_of(module)
    new = nn.Linear(old.in_features, classes) if isinstance(old, nn.Linear) else nn.Conv2d(old.in_channels, classes, 1)
    module.set_submodule(name, new)


def _drop_relu_after_head(module: nn.Module) -> None:
    """SqueezeNet has one, and a head that is fitted by regression must be linear."""
    layers = list(module.named_modules())
    for name, layer in layers[layers.index(head_of(module)) :]:
        if isinstance(layer, nn.ReLU):
            module.set_submodule(name, nn.Identity())
