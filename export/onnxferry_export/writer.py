"""Write a model folder, touching nothing that onnxferry did not write."""

import logging
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from onnxferry.errors import ModelError, OutputError, first_line
from onnxferry.model.folder import STAGING, ExportedModel, ModelFile, read_model, staged_file
from onnxferry.model.header import vetted_metadata
from onnxferry.model.metadata import METADATA_KEY
from onnxferry.model.onnx_file import read_onnx_bytes
from onnxferry.model.variants import FP32, VARIANTS
from onnxferry.system.output_lock import output_lock
from onnxferry.system.storage import rename, write_whole, writing_to

_log = logging.getLogger(__name__)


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
    for path in (folder / row.file_name for row in VARIANTS.values()):
        if os.path.lexists(path) and not _is_ours(path):
            raise OutputError(f"{path} was not written by onnxferry, or is damaged, so it stays: give another --out.")


def earlier_export(folder: Path) -> ExportedModel | None:
    with suppress(ModelError):
        return read_model(folder) if (folder / FP32.file_name).exists() else None
    return None


def replace_export(folder: Path, earlier: ExportedModel | None, model: ExportedModel) -> None:
    """If `model` lacks a kind of file that `earlier` has, that export is first copied next to the folder."""
    contents = _by_kind(model)
    if earlier and (lost := [file.name for file in earlier.files if file.info.kind not in contents]):
        place = folder.resolve()
        copy = place.with_name(f"{place.name}-{earlier.files[0].digest[:8]}")
        with output_lock(copy):
            write_model_folder(copy, _by_kind(earlier))
        _log.warning("This export has no %s, so the earlier one is kept in %s.", " or ".join(lost), copy)
    write_model_folder(folder, contents)


def _by_kind(model: ExportedModel) -> dict[str, bytes]:
    return {file.info.kind: file.content for file in model.files}


def write_model_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Every file is complete on disk before any earlier one is touched. The caller holds the output lock."""
    check_model_folder(folder)
    is_new = not folder.exists()
    staging, main = folder.with_name(f".{folder.name}{STAGING}") if is_new else folder / STAGING, FP32.file_name
    with writing_to(folder):
        _settle(folder, staging)
        try:
            for kind, content in files.items():
                write_whole(staging / VARIANTS[kind].file_name, content)
        except BaseException:
            _settle(folder, staging)
            raise
        try:
            # The one step that switches exports: the runtime then takes the files with the new id, staged or not.
            rename(staging, folder) if is_new else rename(staging / main, folder / main)
        except OSError as error:
            kept = f"Its files are whole in {staging}, until the next export to this folder"
            raise OutputError(f"Cannot write {folder}: {first_line(error)}. {kept}.") from error
        try:
            for kind in VARIANTS.keys() - files.keys():
                (folder / VARIANTS[kind].file_name).unlink(missing_ok=True)
        finally:
            _settle(folder, staging)


def _settle(folder: Path, staging: Path) -> None:
    """Move in the staged files that belong with the folder's `model.onnx`, and drop any others."""
    if not staging.exists():
        return
    main, *others = (folder / row.file_name for row in VARIANTS.values())
    with suppress(ModelError):
        info = ModelFile.read(main).info
        for path in others:
            if staged := staged_file(path, info):
                rename(staged, path)
    shutil.rmtree(staging)


def _is_ours(path: Path) -> bool:
    try:
        return METADATA_KEY.encode() in vetted_metadata(read_onnx_bytes(path), path.name)
    except ModelError:
        return False
