"""Write a model folder, touching nothing that onnxferry did not write."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from onnxferry.errors import ModelError, OutputError
from onnxferry.metadata import FILE_NAMES, METADATA_KEY
from onnxferry.model_files import read_onnx_bytes
from onnxferry.onnx_header import read_header
from onnxferry.storage import write_whole, writing_to

_STAGING = ".onnxferry-partial"


def check_model_folder(folder: Path) -> None:
    """Refuse, before any work, a folder in which an export would overwrite someone else's file."""
    if folder.suffix.lower() == ".onnx" and not folder.is_dir():
        raise OutputError(f"An export is a folder of files: give a folder's name, not {folder.name}.")
    with writing_to(folder):
        nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise OutputError(f"{nearest} is a file; --out needs a folder.")
        if not os.access(nearest, os.W_OK):
            raise PermissionError(f"{nearest} is read-only")
    for path in (folder / name for name in FILE_NAMES.values()):
        if os.path.lexists(path) and not _is_ours(path):
            raise OutputError(f"{path} was not written by onnxferry, or is damaged, so it stays: give another --out.")


def write_model_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Every file is complete on disk before any earlier one is touched. The caller holds the output lock."""
    check_model_folder(folder)
    is_new = not folder.exists()
    staging = folder.with_name(f".{folder.name}{_STAGING}") if is_new else folder / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with writing_to(folder):
            for kind, content in files.items():
                write_whole(staging / FILE_NAMES[kind], content)
            if is_new:
                staging.rename(folder)
                return
            # model.onnx goes first. From then on, the runtime passes over the older files by their id.
            for kind, name in FILE_NAMES.items():
                if kind in files:
                    (staging / name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _is_ours(path: Path) -> bool:
    try:
        return METADATA_KEY.encode() in read_header(read_onnx_bytes(path), path.name).metadata
    except ModelError:
        return False
