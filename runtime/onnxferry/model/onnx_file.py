"""What a `Session` needs to know of a file: its tensors, and inputs whose outputs are known."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Tensors
from onnxferry.errors import ModelError
from onnxferry.model.variants import FP32, VARIANTS, Variant
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.ort import describe_failure, open_session, session_options


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    batch_axis: str | None = None
    """The name of every tensor's first dimension, if its rows are independent. Engines may then split and pad them."""
    row_size: int = 1
    """A measure of the work in a row, such as an image's area, by which engines size their batches."""

    def feeds(self, inputs: Tensors) -> dict[str, NDArray[Any]]:
        return dict(zip(self.inputs, inputs, strict=True))


@dataclass(frozen=True)
class OnnxFile(ABC):
    """Sessions open `content`, so they run the very bytes that were vetted."""

    name: str
    content: bytes = field(repr=False)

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

    def prepare(self, inputs: Tensors) -> Tensors:
        """From what a caller gives to what the graph takes."""
        return inputs

    def is_worth_running(self, goal: str) -> bool:
        """Whether a lossy file may be taken unasked, in place of fp32."""
        return False


@dataclass(frozen=True)
class ExternalFile(OnnxFile):
    """A file from elsewhere, run as it is. Its reference is the CPU's answer for one example."""

    example: Mapping[str, NDArray[Any]] = field(repr=False)
    reference: Mapping[str, NDArray[Any]] = field(repr=False)

    @classmethod
    def checked_on(cls, name: str, content: bytes, example: Mapping[str, NDArray[Any]]) -> "ExternalFile":
        try:
            session = open_session(content, session_options(usable_cpus()))
            outputs = session.run(None, dict(example))
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise ModelError(f"{name} does not run on the CPU: {describe_failure(error)}.") from error
        names = [output.name for output in session.get_outputs()]
        return cls(name, content, example, dict(zip(names, map(np.asarray, outputs), strict=True)))

    @property
    def variant(self) -> Variant:
        return replace(FP32, probe_tolerance=VARIANTS["int8"].probe_tolerance)  # It may be quantized.

    @cached_property
    def signature(self) -> Signature:
        return Signature(tuple(self.example), tuple(self.reference))

    def probes(self) -> tuple[Tensors, Tensors]:
        return list(self.example.values()), list(self.reference.values())
