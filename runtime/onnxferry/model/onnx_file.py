"""What a `Session` needs to know of a file: its tensors, and inputs whose outputs are known."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Tensors
from onnxferry.errors import ModelError, first_line
from onnxferry.model.probes import probe_error
from onnxferry.model.variants import Variant

MAX_FILE_BYTES = 2**31 - 1  # The most that protobuf can parse.


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    batch_axis: str | None = None
    """The name of every tensor's first dimension, if its rows are independent. Engines may then split and pad them."""
    row_size: int = 1
    """A measure of the work in a row, such as an image's area, by which engines size their batches."""
    is_finite: bool = True
    """Whether NaN or infinity in an output shows a fault of the device."""

    def feeds(self, inputs: Tensors) -> dict[str, NDArray[Any]]:
        return dict(zip(self.inputs, inputs, strict=True))


@dataclass(frozen=True)
class OnnxFile(ABC):
    name: str
    content: bytes = field(repr=False)

    @property
    def source(self) -> bytes | str:
        """What sessions open: the very bytes that were vetted, unless side files need a path."""
        return self.content

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    @abstractmethod
    def variant(self) -> Variant: ...

    @property
    @abstractmethod
    def signature(self) -> Signature: ...

    @abstractmethod
    def probes(self) -> tuple[Tensors, Tensors]:
        """Inputs, and the outputs that they must give."""

    def error(self, outputs: Tensors, expected: Tensors) -> float:
        """How far a device's outputs for some probes are from theirs, as a share of their range."""
        spreads = (float(np.ptp(tensor)) for tensor in self.probes()[1])
        return max(map(probe_error, outputs, expected, spreads))

    def free_dimensions(self) -> dict[str, int]:
        """Their sizes in the probes, for a device that compiles for one shape."""
        return {}

    def prepare(self, inputs: Tensors) -> Tensors:
        """From what a caller gives to what the graph takes."""
        return inputs

    def is_worth_running(self, goal: str) -> bool:
        """Whether a lossy file may be taken unasked, in place of fp32."""
        return False


def require_fetched(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            raise ModelError(
                f"{path} is a Git LFS pointer, not the file that it stands for: run `git lfs pull` in its repository, "
                "or download the file itself."
            )


def read_onnx_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is over the limit of 2 GB for an ONNX file.")
        if not path.is_file():
            raise ModelError(f"{path} is not a file.")
        require_fetched(path)
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {first_line(error)}.") from error
