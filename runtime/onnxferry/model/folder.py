"""Find and read the files of an exported model."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from onnxferry.arrays import Tensors
from onnxferry.errors import ModelError
from onnxferry.image.preprocessing import LARGEST_SMALL_SIDE
from onnxferry.model.header import vetted_metadata
from onnxferry.model.metadata import METADATA_KEY, ModelInfo
from onnxferry.model.onnx_file import OnnxFile, Signature, read_onnx_bytes
from onnxferry.model.probes import probe_images
from onnxferry.model.runs import CHECKPOINT_NAME, CheckpointHeader
from onnxferry.model.variants import CLEAR_GAIN, FP32, NORMALISED, VARIANTS, Variant
from onnxferry.system.storage import StrPath

STAGING = ".onnxferry-partial"
INPUT, OUTPUT, BATCH_AXIS = "image", "logits", "batch"

_AMPLE_IMAGES = 1000


def classifier_signature(image_size: tuple[int, int]) -> Signature:
    return Signature((INPUT,), (OUTPUT,), BATCH_AXIS, math.prod(image_size))


@dataclass(frozen=True)
class ModelFile(OnnxFile):
    """One vetted file of an export."""

    info: ModelInfo

    @classmethod
    def parse(cls, content: bytes, name: str) -> "ModelFile":
        entries = vetted_metadata(content, name)
        if METADATA_KEY.encode() not in entries:
            raise ModelError(
                f"{name} does not say its labels and preprocessing: "
                "make a model folder from it with `onnxferry export`."
            )
        return cls(Path(name).name, content, ModelInfo.from_entries(entries, name))

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        return cls.parse(read_onnx_bytes(path), str(path))

    @property
    def variant(self) -> Variant:
        return self.info.variant

    @cached_property
    def signature(self) -> Signature:
        return classifier_signature(self.info.preprocessing.size)

    def probes(self) -> tuple[Tensors, Tensors]:
        return [probe_images(self.info.preprocessing.shape)], [np.array(self.info.probe_logits, np.float32)]

    def prepare(self, inputs: Tensors) -> Tensors:
        return [self.info.preprocessing.normalise(inputs[0])] if self.info.input == NORMALISED else inputs

    def is_worth_running(self, goal: str) -> bool:
        """It must have been shown to keep the accuracy, and be clearly faster."""
        info = self.info
        if tradeoff := info.tradeoff:
            gain = tradeoff.throughput_gain if goal == "throughput" else tradeoff.latency_gain
            return tradeoff.keeps_accuracy and gain >= CLEAR_GAIN
        # A file from 0.1.0 records less. Its int8 was clearly faster for small images, unless much was left in float.
        if not info.validation or info.validation.count < _AMPLE_IMAGES:
            return False
        if "cpu" not in info.variant.hardware:
            return goal == "throughput"
        is_small = max(info.preprocessing.size) <= LARGEST_SMALL_SIDE
        return is_small and not any("left in float" in note for note in info.notes)


@dataclass(frozen=True)
class ExportedModel:
    """The usable files of one export, with `model.onnx` first, and why any other was passed over."""

    files: tuple[ModelFile, ...]
    ignored: tuple[str, ...] = ()
    folder: Path | None = None
    """Where they were read from."""

    @property
    def info(self) -> ModelInfo:
        return self.files[0].info


def read_model(source: StrPath | bytes | ExportedModel) -> ExportedModel:
    """Read a model folder, a run that holds one, a single file, or a single file's bytes."""
    if isinstance(source, ExportedModel):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        return ExportedModel((ModelFile.parse(bytes(source), "the model"),))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"The model must be a path or bytes, not {type(source).__name__}.")
    path = model_path(source)
    if not path.is_dir():
        return ExportedModel((ModelFile.read(path),), folder=path.resolve().parent)
    main, *others = (path / row.file_name for row in VARIANTS.values())
    if not main.exists():
        raise ModelError(f"{path} has no {main.name}: give a folder from `onnxferry export`, or one .onnx file.")
    files, ignored = [ModelFile.read(main)], []
    checkpoint = CheckpointHeader.read(path.parent / CHECKPOINT_NAME) if path != Path(source) else None
    if checkpoint and not checkpoint.made(files[0].info):
        raise ModelError(
            f"{path} was not exported from the checkpoint that {source} holds now: "
            f"run `onnxferry export` on {source}, or name {path} itself to use that model."
        )
    for other in others:
        other = staged_file(other, files[0].info) or other
        if not other.exists():
            continue
        try:
            file = ModelFile.read(other)
        except ModelError as error:
            ignored.append(str(error))
            continue
        if file.info.export_id == files[0].info.export_id:
            files.append(file)
        else:
            ignored.append(f"{other} is left from another export.")
    return ExportedModel(tuple(files), tuple(ignored), path.resolve())


def staged_file(path: Path, info: ModelInfo) -> Path | None:
    """The file of `info`'s export that is yet to be moved to `path`, because that export was killed."""
    staged = path.parent / STAGING / path.name
    with suppress(ModelError):
        return staged if ModelFile.read(staged).info.export_id == info.export_id else None
    return None


def model_path(source: StrPath) -> Path:
    """`source` itself, or the model folder inside it if it is a run."""
    path, main = Path(source), FP32.file_name
    return path / "model" if not (path / main).exists() and (path / "model" / main).exists() else path
