"""A trained model as one safetensors file: its weights, name, labels, preprocessing and history."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import safetensors
import safetensors.torch
import torch
from torch import nn

from onnxferry.arrays import Floats
from onnxferry.errors import ModelError, OnnxFerryError, first_line
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.labels import checked_labels
from onnxferry.model.metadata import METADATA_KEY, versioned_fields
from onnxferry.model.runs import CHECKPOINT_NAME
from onnxferry.system.storage import StrPath, write_whole
from onnxferry_train.models import ModelSpec
from onnxferry_train.weight_files import WeightFile, read_state_dict
from onnxferry_train.weights import load_weights, weights_digest

FORMAT_VERSION = 2

Stage = Literal["teacher", "trial", "distilled"]
"""A trial is a short distillation."""


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    accuracy: float
    validation_loss: float | None
    validation_accuracy: float | None
    seconds: float


@dataclass(frozen=True)
class Candidate:
    """A model that was tried for a budget, with the file of it that would run."""

    description: str
    precision: str
    seconds: float
    """For `logits` on one image."""
    file_bytes: int
    accuracy: float | None
    """On the validation images."""
    stage: Stage
    is_chosen: bool = False

    @property
    def role(self) -> str:
        return self.stage + ", chosen" * self.is_chosen


@dataclass(frozen=True)
class Checkpoint:
    module: nn.Module
    spec: ModelSpec
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int | None = None
    """The epoch whose weights these are."""
    trained_on: str | None = None
    """The data's fingerprint."""
    named_set: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    test_split: str | None = None
    """The fingerprint of the data's test split."""
    id: str | None = None
    """Its exports and its record of seen images carry this. Version 1 has neither field, nor those below."""
    choices: list[str] = field(default_factory=list)
    """What training decided from the data, and why, in sentences."""
    candidates: list[Candidate] = field(default_factory=list)
    is_distilled: bool = False
    features: dict[bytes, Floats] = field(default_factory=dict, repr=False, compare=False)
    """What the head reads for some images, by their digests, if training worked that out. It is not saved."""


def checkpoint_id(module: nn.Module, settings: dict[str, Any]) -> str:
    return hashlib.sha256((weights_digest(module.state_dict()) + json.dumps(settings)).encode()).hexdigest()[:24]


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    fields = {name: value for name, value in vars(checkpoint).items() if name not in ("module", "features")}
    save_tensors(checkpoint.module.state_dict(), fields, path)


def load_checkpoint(source: StrPath) -> Checkpoint:
    """Load a checkpoint, or the one in a run. The module comes in eval mode."""
    path = Path(source, CHECKPOINT_NAME) if Path(source).is_dir() else Path(source)
    weights = read_state_dict(path)
    try:
        fields = read_fields(path)
        if fields is None:
            raise ModelError(f"{path} holds bare weights, not a checkpoint: name their model with --model.")
        stored = fields.pop("spec")
        preprocessing = Preprocessing.from_stored(stored["preprocessing"])
        spec = ModelSpec(**stored | {"labels": checked_labels(stored["labels"]), "preprocessing": preprocessing})
        fields["candidates"] = [Candidate(**candidate) for candidate in fields.get("candidates", ())]
        fields["history"] = [Epoch(**epoch) for epoch in fields["history"]]
        # On the meta device first, so that false sizes in the metadata cannot take real memory.
        with torch.device("meta"):
            needed = sum(tensor.numel() for tensor in spec.build().state_dict().values())
        if needed > 2 * sum(tensor.numel() for tensor in weights.values()):
            raise ValueError("it describes a larger model than it holds")
        checkpoint = Checkpoint(spec.build().eval(), spec, **fields)
    except ModelError:
        raise
    except (
        OnnxFerryError,
        ArithmeticError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ModelError(f"{path} has damaged metadata ({first_line(error)}).") from error
    load_weights(checkpoint.module, WeightFile(path, weights))
    return checkpoint


def save_tensors(tensors: dict[str, torch.Tensor], fields: dict[str, Any], path: Path) -> None:
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
    text = json.dumps({"format_version": FORMAT_VERSION, **fields}, default=asdict)
    write_whole(path, safetensors.torch.save(plain, {METADATA_KEY: text}))


def read_fields(path: Path) -> dict[str, Any] | None:
    text = _metadata(path)
    return None if text is None else versioned_fields(text, FORMAT_VERSION, str(path))


def is_ours(path: Path) -> bool:
    return _metadata(path) is not None


def _metadata(path: Path) -> str | None:
    try:
        with safetensors.safe_open(path, "pt") as file:
            text: str | None = (file.metadata() or {}).get(METADATA_KEY)
    except (OSError, safetensors.SafetensorError):
        return None
    return text
