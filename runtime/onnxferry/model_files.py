"""Find and read the files of an exported model."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from onnxferry.errors import ModelError, first_line
from onnxferry.metadata import FILE_NAMES, METADATA_KEY, ModelInfo
from onnxferry.onnx_header import vetted_metadata
from onnxferry.runs import CHECKPOINT_NAME, CheckpointHeader
from onnxferry.storage import StrPath

MAX_FILE_BYTES = 2**31 - 1  # The most that protobuf can parse.
STAGING = ".onnxferry-partial"


@dataclass(frozen=True)
class ModelFile:
    """One vetted file. Sessions open `content`, so they run the very bytes that were checked."""

    name: str
    content: bytes = field(repr=False)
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

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True)
class Model:
    """The usable files of one export, with `model.onnx` first, and why any other was passed over."""

    files: tuple[ModelFile, ...]
    ignored: tuple[str, ...] = ()
    folder: Path | None = None
    """Where they were read from."""

    @property
    def info(self) -> ModelInfo:
        return self.files[0].info


def read_model(source: StrPath | bytes) -> Model:
    """Read a model folder, a run that holds one, a single file, or a single file's bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Model((ModelFile.parse(bytes(source), "the model"),))
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"The model must be a path or bytes, not {type(source).__name__}.")
    path = model_path(source)
    if not path.is_dir():
        return Model((ModelFile.read(path),), folder=path.resolve().parent)
    main, *others = (path / name for name in FILE_NAMES.values())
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
    return Model(tuple(files), tuple(ignored), path.resolve())


def staged_file(path: Path, info: ModelInfo) -> Path | None:
    """The file of `info`'s export that is yet to be moved to `path`, because that export was killed."""
    staged = path.parent / STAGING / path.name
    with suppress(ModelError):
        return staged if ModelFile.read(staged).info.export_id == info.export_id else None
    return None


def model_path(source: StrPath) -> Path:
    """`source` itself, or the model folder inside it if it is a run."""
    path, main = Path(source), FILE_NAMES["fp32"]
    return path / "model" if not (path / main).exists() and (path / "model" / main).exists() else path


def read_onnx_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"{path} is over the limit of 2 GB for an ONNX file.")
        if not path.is_file():
            raise ModelError(f"{path} is not a file.")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {first_line(error)}.") from error
