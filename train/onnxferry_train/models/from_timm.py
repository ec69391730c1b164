"""timm's models. It is imported only when one is asked for, since that takes seconds."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from onnxferry.errors import SettingError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.labels import made_distinct
from onnxferry_train.models.published import PublishedModel


class TimmModel(PublishedModel):
    library = "timm"

    def __init__(self, short_name: str) -> None:
        import timm

        super().__init__(short_name)
        # Its own list keeps out `hf-hub:` and `local-dir:` sources.
        self._require_known(short_name, [*timm.list_models(), *timm.list_pretrained()])
        self._config: dict[str, Any] = vars(timm.get_pretrained_cfg(short_name))

    def build(self, classes: int, preprocessing: Preprocessing, download: bool = False, **options: Any) -> nn.Module:
        import timm

        # A transformer's position embedding is made for one size.
        sizing: dict[str, Any] = {"img_size": preprocessing.size} if self._config.get("fixed_input_size") else {}
        with self._fetching():
            module = timm.create_model(
                self.short_name, download, num_classes=classes, in_chans=preprocessing.channels, **sizing
            )
        if options.get("pad_to_patches") and isinstance(module, timm.models.VisionTransformer):
            _pad_to_patches(module, preprocessing.size)
        return module

    def adapt(self, weights: dict[str, torch.Tensor], module: nn.Module) -> dict[str, torch.Tensor]:
        import timm
        from timm.layers.pos_embed import resample_abs_pos_embed

        given, vit = weights.get("pos_embed"), module
        if given is None or given.ndim != 3 or not isinstance(vit, timm.models.VisionTransformer):
            return weights
        prefix = 0 if vit.no_embed_class else vit.num_prefix_tokens
        patches = given.shape[1] - prefix
        if vit.pos_embed is None or given.shape[1] == vit.pos_embed.shape[1] or math.isqrt(patches) ** 2 != patches:
            return weights
        grid = list(vit.patch_embed.grid_size)
        return weights | {"pos_embed": resample_abs_pos_embed(given, grid, num_prefix_tokens=prefix)}

    def weights_address(self) -> str:
        repository = self._config["hf_hub_id"]
        return (
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors" if repository else self._config["url"]
        )

    def options_for_training(self) -> dict[str, Any]:
        return {"pad_to_patches": True}

    def labels(self) -> tuple[str, ...]:
        from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

        subset = infer_imagenet_subset(self._config)
        if subset is None:
            raise SettingError(f"timm has no class names for {self.name}; give them with --labels.")
        info = ImageNetInfo(subset)
        return made_distinct([info.index_to_description(index) for index in range(info.num_classes())])

    def class_count(self) -> int:
        return int(self._config["num_classes"])

    def whole_frame_preprocessing(self) -> Preprocessing:
        channels, height, width = self._config["input_size"]
        return Preprocessing((height, width), channels, self._config["mean"], self._config["std"])

    def native_preprocessing(self) -> Preprocessing:
        mode, fraction = self._config["crop_mode"], self._config["crop_pct"]
        if mode != "center" and (mode, fraction) != ("squash", 1.0):
            raise SettingError(
                f"{self.name} crops in timm's {mode!r} mode, which onnxferry lacks: use `export()` from Python."
            )
        return replace(
            self.whole_frame_preprocessing(),
            resize="crop" if mode == "center" else "stretch",
            interpolation=self._config["interpolation"],
            crop_fraction=min(1.0, fraction),
        )


def _pad_to_patches(vit: Any, size: tuple[int, int]) -> None:
    """Otherwise a transformer never sees the strip that is left over at the right and the bottom."""
    patch_size = getattr(vit.patch_embed, "patch_size", (1, 1))
    padded = tuple(math.ceil(side / patch) * patch for side, patch in zip(size, patch_size, strict=True))
    if padded != size and hasattr(vit.patch_embed, "strict_img_size"):
        vit.set_input_size(padded)
        vit.patch_embed.strict_img_size, vit.patch_embed.dynamic_img_pad = False, True
