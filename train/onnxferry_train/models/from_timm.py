"""timm's models. It is imported only when one is asked for, since that takes seconds."""

from dataclasses import replace
from typing import Any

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
            return timm.create_model(
                self.short_name, download, num_classes=classes, in_chans=preprocessing.channels, **sizing
            )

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
