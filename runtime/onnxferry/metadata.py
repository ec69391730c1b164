"""What a model file says about itself: the one JSON entry in its ONNX metadata."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from onnxferry.errors import ModelError, first_line, require_choice
from onnxferry.labels import checked_labels
from onnxferry.preprocessing import Preprocessing
from onnxferry.probes import PROBE_COUNT

METADATA_KEY = "onnxferry"
FORMAT_VERSION = 1
MAX_METADATA_BYTES = 64 * 2**20

FILE_NAMES = {
    "fp32": "model.onnx",
    "int8": "model.int8.onnx",
    "fp16": "model.fp16.onnx",
    "npu": "model.npu.onnx",
}
"""The kinds of file in a model folder."""

TARGETS = ("any", "ryzen-ai")
"""`ryzen-ai` makes the NPU's file a requirement."""


@dataclass(frozen=True)
class Measurement:
    """A file's result on the validation images of the accuracy gate."""

    count: int
    accuracy: float | None
    """None when the images had no labels of the model's classes."""
    agreement: float
    """The share of images that get the same label from `model.onnx`."""

    def __post_init__(self) -> None:
        if not (self.count > 0 and 0 <= self.agreement <= 1 and 0 <= (self.accuracy or 0) <= 1):
            raise ValueError("its measured accuracy is out of range")


@dataclass(frozen=True)
class ModelInfo:
    export_id: str
    kind: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    probe_logits: list[list[float]]
    input: str = "uint8 NHWC"
    """The NPU's file takes `float32 NCHW`, already normalised."""
    temperature: float = 1.0
    unfamiliar_below: float | None = None
    validation: Measurement | None = None
    trained_on: str | None = None
    """The fingerprint of the data, so that `evaluate` can keep to its held-out part."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_choice("kind of file", self.kind, FILE_NAMES)
        require_choice("input", self.input, ["float32 NCHW" if self.kind == "npu" else "uint8 NHWC"])
        object.__setattr__(self, "labels", checked_labels(self.labels))
        if np.asarray_chkfinite(self.probe_logits, float).shape != (PROBE_COUNT, len(self.labels)):
            raise ValueError("its probe outputs do not match its labels")
        if not (1e-4 <= self.temperature <= 1e6 and math.isfinite(self.unfamiliar_below or 0)):
            raise ValueError("its calibration is out of range")
        if not all(isinstance(text, str) for text in (self.export_id, self.trained_on or "", *self.notes)):
            raise ValueError("it has a number where text belongs")

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes, name: str) -> "ModelInfo":
        try:
            fields = versioned_fields(text, FORMAT_VERSION, name)
            fields["preprocessing"] = Preprocessing(**fields["preprocessing"])
            if fields["validation"] is not None:
                fields["validation"] = Measurement(**fields["validation"])
            return cls(**fields)
        except ModelError:
            raise
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ModelError(f"{name} has damaged metadata ({first_line(error)}); export it again.") from error


def versioned_fields(text: str | bytes, newest: int, name: str) -> dict[str, Any]:
    """Parse a JSON object that carries a format version, refusing one from a later release."""
    if len(text) > MAX_METADATA_BYTES:
        raise ModelError(f"{name} has metadata over the limit of {MAX_METADATA_BYTES // 2**20} MB.")
    fields = dict(json.loads(text))
    version = fields.pop("format_version")
    if version > newest:
        raise ModelError(f"{name} has format version {version}, and this onnxferry reads up to {newest}: upgrade it.")
    return fields
