"""What a library of pretrained models must tell about one of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, ClassVar

import torch
from torch import nn

from onnxferry.errors import DownloadError, OnnxFerryError, SettingError, first_line
from onnxferry.image.preprocessing import Preprocessing
from onnxferry_train.models.head import head_of


class PublishedModel(ABC):
    library: ClassVar[str]
    """What comes before the slash in its name."""

    def __init__(self, short_name: str) -> None:
        self.short_name = short_name
        self.name = f"{self.library}/{short_name}"

    @abstractmethod
    def build(self, classes: int, preprocessing: Preprocessing, download: bool = False, **options: Any) -> nn.Module:
        """The architecture with `classes` outputs. With `download`, all but a new head is pretrained."""

    @abstractmethod
    def labels(self) -> tuple[str, ...]: ...

    @abstractmethod
    def class_count(self) -> int: ...

    @abstractmethod
    def whole_frame_preprocessing(self) -> Preprocessing:
        """The size and normalisation that the weights expect, without their crop."""

    @abstractmethod
    def native_preprocessing(self) -> Preprocessing:
        """The convention with which the weights were published."""

    def is_multi_label(self) -> bool:
        return False

    def head(self, module: nn.Module) -> str:
        """The name of the layer that new classes replace."""
        return head_of(module)[0]

    @abstractmethod
    def weights_address(self) -> str:
        """Where a person can fetch its weights."""

    def adapt(self, weights: dict[str, torch.Tensor], module: nn.Module) -> dict[str, torch.Tensor]:
        """`weights`, made to suit the module's image size."""
        return weights

    def options_for_training(self) -> dict[str, Any]:
        """For `build`. A checkpoint stores them."""
        return {}

    def _require_known(self, name: str, known: Sequence[str]) -> None:
        if name not in known:
            close = get_close_matches(self.short_name, known, 3)
            guess = f"; is it {' or '.join(close)}?" if close else "."
            raise SettingError(f"{self.library} has no model {self.short_name!r}{guess}")

    @contextmanager
    def _fetching(self) -> Iterator[None]:
        try:
            yield
        except OnnxFerryError:
            raise
        except Exception as error:  # Each library and its HTTP client has errors of its own.
            raise DownloadError(
                f"Cannot get the weights of {self.name}: {first_line(error)}. Without a network, fetch "
                f"{self.weights_address()} elsewhere and give it with --weights FILE, or train --model compact."
            ) from error
