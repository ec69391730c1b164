"""Hugging Face's models, as `hf/OWNER/NAME` or a folder that transformers saved. No code of theirs is fetched."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from onnxferry.errors import ModelError, SettingError, needs_extra
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.labels import made_distinct, names_in
from onnxferry.model.onnx_file import require_fetched
from onnxferry_train.models.image_processor import ImageProcessor
from onnxferry_train.models.published import PublishedModel

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
# These can name code to download, or a path.
_NOT_KEPT = ("auto_map", "attn_implementation", "experts_implementation", "quantization_config", "custom_pipelines")


def is_saved_model(source: str) -> bool:
    return Path(source, "config.json").is_file() and any(Path(source, name).is_file() for name in _WEIGHTS)


class Logits(nn.Module):
    """Gives a tensor, where the library's model gives an object."""

    def __init__(self, model: nn.Module, is_resized: bool) -> None:
        super().__init__()
        self.model = model
        takes_any_size = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if is_resized and takes_any_size else {}

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(pixel_values=images, return_dict=True, **self._options).logits
        return logits


class TransformersModel(PublishedModel):
    library = "hf"

    def build(self, classes: int, preprocessing: Preprocessing, download: bool = False, **options: Any) -> nn.Module:
        """A checkpoint's options hold the config, so that it opens with no network and no folder."""
        with _library() as transformers:
            fields = _without_code(options.get("config") or self._config)
            if fields.get("model_type") not in transformers.CONFIG_MAPPING:
                raise ModelError(f"{self.name} needs code that transformers lacks, and no remote code is run.")
            config = transformers.AutoConfig.for_model(**fields | {"num_labels": classes})
            if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
                raise ModelError(f"{self.name} is a {config.model_type} model, which does not classify images.")
            kind = transformers.AutoModelForImageClassification
            model = (
                self._pretrained(kind, config, classes) if download else kind.from_config(config, dtype=torch.float32)
            )
        side = getattr(config, "image_size", None)
        return Logits(model, preprocessing.size != (side, side))

    def _pretrained(self, kind: Any, config: Any, classes: int) -> Any:
        for path in (path for name in _WEIGHTS if (path := Path(self.short_name, name)).is_file()):
            require_fetched(path)
        with self._fetching():
            model, found = kind.from_pretrained(
                self.short_name,
                config=config,
                dtype=torch.float32,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        new = [*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])]
        has_new_head = classes != self.class_count()
        if random := [key for key in new if not (has_new_head and "classifier" in key) and "num_batches" not in key]:
            raise ModelError(f"{self.name} has no fitting weights for {min(random)}, which would be left random.")
        return model

    def labels(self) -> tuple[str, ...]:
        if not self._config.get("id2label"):
            raise SettingError(f"{self.name} has no class names; give them with --labels.")
        return made_distinct(names_in(self._config["id2label"]))

    def class_count(self) -> int:
        has_head = any("ForImageClassification" in name for name in self._config.get("architectures") or ())
        return len(self._config.get("id2label") or range(self._config.get("num_labels", 2))) * has_head

    def whole_frame_preprocessing(self) -> Preprocessing:
        return self._processor.whole_frame()

    def is_multi_label(self) -> bool:
        return self._config.get("problem_type") == "multi_label_classification"

    def native_preprocessing(self) -> Preprocessing:
        if self._config.get("problem_type") == "regression":
            raise ModelError(f"{self.name} is for {self._config['problem_type']}, not for classification.")
        return self._processor.native()

    def weights_address(self) -> str:
        return f"https://huggingface.co/{self.short_name}"

    def options_for_training(self) -> dict[str, Any]:
        return {"config": _without_code(self._config)}

    @cached_property
    def _processor(self) -> ImageProcessor:
        _ = self._config  # First, since its errors say more.
        with _library():
            return ImageProcessor(self.short_name)

    @cached_property
    def _config(self) -> dict[str, Any]:
        with _library(), self._fetching():
            return _fetch_config(self.short_name)


def _fetch_config(source: str) -> dict[str, Any]:
    from transformers.utils import cached_file

    return dict(json.loads(Path(cached_file(source, "config.json")).read_bytes()))


def _without_code(config: dict[str, Any]) -> dict[str, Any]:
    """Also without the labels, which the caller has."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not key.startswith("_") and key not in (*_NOT_KEPT, "id2label", "label2id", "problem_type")
    }


@contextmanager
def _library() -> Iterator[Any]:
    """With its warnings and progress bars off."""
    with needs_extra("hf", "A Hugging Face model"):
        import transformers
    log = transformers.utils.logging
    level, has_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield transformers
    finally:
        log.set_verbosity(level)
        if has_bars:
            log.enable_progress_bar()
