"""What a model file says about itself, as JSON in its ONNX metadata."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from onnxferry.errors import ModelError, first_line, require_choice
from onnxferry.image.bit_depth import FULL_RANGE
from onnxferry.image.preprocessing import CHANNEL_ORDERS, Preprocessing
from onnxferry.model.labels import checked_labels
from onnxferry.model.probes import PROBE_COUNT
from onnxferry.model.tasks import SINGLE_LABEL, MultiLabel, Task
from onnxferry.model.variants import PIXELS, VARIANTS, Variant

METADATA_KEY = "onnxferry"
EXTRA_KEY = "onnxferry_extra"
"""Fields that the first runtime lacks. It refuses any unknown one under the main key, and never looks here."""
FORMAT_VERSION = 3
MAX_METADATA_BYTES = 64 * 2**20


OUTPUT_KINDS = ("logits", "probabilities", "log-probabilities")
"""What an original's scores can be."""

_EXTRA_PREPROCESSING = ("white_level", "pale_on_black", "crop_rounds_down")


@dataclass(frozen=True)
class Measurement:
    """A file's result on the validation images of the accuracy gate."""

    count: int
    accuracy: float | None
    """None when the images had no labels of the model's classes, or may have been trained on."""
    agreement: float
    """The share of images that get the same label from `model.onnx`."""

    def __post_init__(self) -> None:
        if not (self.count > 0 and 0 <= self.agreement <= 1 and 0 <= (self.accuracy or 0) <= 1):
            raise ValueError("its measured accuracy is out of range")


@dataclass(frozen=True)
class Origin:
    """What an export was made from. It holds nothing about any one image."""

    checkpoint: str | None = None
    """Its id, if onnxferry trained the weights."""
    test_splits: dict[str, str | None] = field(default_factory=dict)
    """For the fingerprint of each data set that training or export used, that of its test split, if known."""
    channel_order: str = "rgb"
    """The original's. The file itself always takes RGB."""

    def __post_init__(self) -> None:
        require_choice("channel order", self.channel_order, CHANNEL_ORDERS)
        if not (self.checkpoint or "0").isalnum() or not isinstance(self.test_splits, dict):
            raise ValueError("its origin is not one that an export writes")


@dataclass(frozen=True)
class Tradeoff:
    """What a lossy file gives against `model.onnx`. Neither figure comes from a timing."""

    keeps_accuracy: bool
    """Whether the gate had enough evidence that it does."""
    latency_gain: float
    throughput_gain: float
    """How many times as fast it should be on its kind of device, from the work that each graph does."""

    def __post_init__(self) -> None:
        if not (self.latency_gain > 0 and self.throughput_gain > 0):
            raise ValueError("its speed is out of range")


@dataclass(frozen=True)
class Features:
    """The tensor that the last layer reads."""

    name: str
    width: int

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and type(self.width) is int and 0 < self.width < 2**31):
            raise ValueError("its features are not those that an export writes")


@dataclass(frozen=True)
class ModelInfo:
    export_id: str
    kind: str
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    probe_logits: list[list[float]]
    input: str = PIXELS
    temperature: float = 1.0
    unfamiliar_below: float | None = None
    validation: Measurement | None = None
    trained_on: str | None = None
    """The fingerprint of the data, so that `evaluate` can keep to its held-out part."""
    notes: list[str] = field(default_factory=list)
    origin: Origin | None = None
    tradeoff: Tradeoff | None = None
    """Both are None in a file from 0.1.0."""
    task: Task = SINGLE_LABEL
    features: Features | None = None
    """None if it gives no embeddings."""

    def __post_init__(self) -> None:
        require_choice("kind of file", self.kind, VARIANTS)
        require_choice("input", self.input, [self.variant.input])
        object.__setattr__(self, "labels", checked_labels(self.labels))
        if np.asarray_chkfinite(self.probe_logits, float).shape != (PROBE_COUNT, len(self.labels)):
            raise ValueError("its probe outputs do not match its labels")
        if not (1e-4 <= self.temperature <= 1e6 and math.isfinite(self.unfamiliar_below or 0)):
            raise ValueError("its calibration is out of range")
        if isinstance(self.task, MultiLabel) and len(self.task.scales) not in (1, len(self.labels)):
            raise ValueError("its calibration does not match its labels")
        if not all(isinstance(text, str) for text in (self.export_id, self.trained_on or "", *self.notes)):
            raise ValueError("it has a number where text belongs")
        if self.origin and not self.export_id.isalnum():  # It names a file in the run.
            raise ValueError("its export id is not one that an export writes")

    @property
    def variant(self) -> Variant:
        return VARIANTS[self.kind]

    def to_entries(self) -> dict[str, str]:
        fields = asdict(self)
        extra = {key: fields["preprocessing"].pop(key) for key in _EXTRA_PREPROCESSING}
        extra |= {key: fields.pop(key) for key in ("origin", "tradeoff", "features")}
        # A file is closed only to the runtimes that would misread it.
        version = 1 if extra["white_level"] in (None, FULL_RANGE) and not extra["crop_rounds_down"] else 2
        if tags := fields.pop("task"):
            fields["tags"] = {name: np.broadcast_to(each, len(self.labels)).tolist() for name, each in tags.items()}
            version = 3
        entries = {METADATA_KEY: {"format_version": version, **fields}, EXTRA_KEY: extra}
        return {key: json.dumps(value, separators=(",", ":")) for key, value in entries.items()}

    @classmethod
    def from_entries(cls, entries: Mapping[bytes, bytes], name: str) -> "ModelInfo":
        try:
            fields = versioned_fields(entries[METADATA_KEY.encode()], FORMAT_VERSION, name)
            extra = _bounded_json(entries.get(EXTRA_KEY.encode(), b"{}"), name)
            fields["preprocessing"] |= {key: extra[key] for key in _EXTRA_PREPROCESSING if key in extra}
            for key, record in (("origin", Origin), ("tradeoff", Tradeoff), ("features", Features)):
                fields[key] = record(**extra[key]) if extra.get(key) else None
            fields["preprocessing"] = Preprocessing.from_stored(fields["preprocessing"])
            if fields["validation"] is not None:
                fields["validation"] = Measurement(**fields["validation"])
            task = (
                MultiLabel(**{key: tuple(each) for key, each in fields.pop("tags").items()})
                if "tags" in fields
                else SINGLE_LABEL
            )
            return cls(**fields, task=task)
        except ModelError:
            raise
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ModelError(f"{name} has damaged metadata ({first_line(error)}); export it again.") from error


def versioned_fields(text: str | bytes, newest: int, name: str) -> dict[str, Any]:
    """Parse a JSON object that carries a format version, refusing one from a later release."""
    fields = _bounded_json(text, name)
    version = fields.pop("format_version")
    if version > newest:
        raise ModelError(f"{name} has format version {version}, and this onnxferry reads up to {newest}: upgrade it.")
    return fields


def _bounded_json(text: str | bytes, name: str) -> dict[str, Any]:
    if len(text) > MAX_METADATA_BYTES:
        raise ModelError(f"{name} has metadata over the limit of {MAX_METADATA_BYTES // 2**20} MB.")
    return dict(json.loads(text))
