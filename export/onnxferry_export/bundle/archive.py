"""Gather a bundle's parts, and write the zip whole or not at all."""

import json
import os
import re
import tempfile
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from onnxferry.errors import OutputError, require_choice
from onnxferry.model.folder import ModelFile, read_model
from onnxferry.model.variants import TARGETS, required_for
from onnxferry.system.output_lock import output_lock
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath, replacing, writing_to
from onnxferry_export.bundle.interpreter import Interpreter, embeddable_python
from onnxferry_export.bundle.launchers import launchers
from onnxferry_export.bundle.packages import cpp_runtime, our_packages, windows_packages
from onnxferry_export.errors import ExportError

_MARK = b"onnxferry bundle"
_QUOTED_ERROR = re.compile(r"(?:Quark failed|converting it failed|is not valid in opset \d+)(.+)", re.S)
_LICENCE = re.compile(r"(?:licen[cs]e|copying|notice|thirdpartynotices)[\w-]*(?:\.(?:txt|md|rst|apache|bsd))?", re.I)


def bundle(
    model: StrPath, out: StrPath, *, target: str = "any", python: StrPath | None = None, progress: Progress = silent
) -> None:
    """Write the zip `out`. Of `model`, only the vetted ONNX files go in.

    Args:
        target: `any` packs DirectML; `ryzen-ai` packs Windows ML's ONNX Runtime, and requires the NPU's file.
        python: a Python for 64-bit Windows, as a folder or a zip. By default python.org's is downloaded.
    """
    require_choice("target", target, TARGETS)
    archive, exported = Path(out), read_model(model)
    files = {f"model/{file.info.variant.file_name}": _without_outside_text(file) for file in exported.files}
    for variant in required_for(target):
        if f"model/{variant.file_name}" not in files:
            raise ExportError(f"--target {target} requires {variant.file_name}: export {model} with that target first.")
    model_path = "model" if exported.info.kind == "fp32" else next(iter(files))
    with output_lock(archive), writing_to(archive), tempfile.TemporaryDirectory(prefix="onnxferry-") as scratch:
        _require_ours(archive)
        interpreter = Interpreter.read(Path(python) if python else embeddable_python(progress))
        progress("Fetching the Windows packages", 0, 0)
        packages, withheld = windows_packages(target, interpreter.version, Path(scratch, "packages"))
        python_files = interpreter.files
        if "msvcp140.dll" not in map(str.lower, python_files):
            python_files = cpp_runtime(Path(scratch, "cpp")) | python_files
        files |= _under("python", python_files) | _under("packages", packages | our_packages())
        files |= launchers(model_path, withheld)
        _write(archive, files | _licences(files), progress)


def _without_outside_text(file: ModelFile) -> bytes:
    """0.1.0 quoted other programs' errors, paths and all, in its notes. Spaces of their length keep the file whole."""
    content = file.content
    for note in () if file.info.origin else file.info.notes:
        if quoted := _QUOTED_ERROR.search(note):
            text = json.dumps(quoted[1])[1:-1].encode()
            content = content.replace(
                json.dumps(note).encode(), json.dumps(note).encode().replace(text, b" " * len(text))
            )
    return content


def _require_ours(archive: Path) -> None:
    if archive.suffix.lower() != ".zip":
        raise OutputError(f"A bundle is a zip file: give a name that ends in .zip, not {archive.name}.")
    if os.path.lexists(archive):
        try:
            with zipfile.ZipFile(archive) as existing:
                comment = existing.comment
        except (OSError, zipfile.BadZipFile):
            comment = b""
        if comment != _MARK:
            raise OutputError(f"{archive} is not a bundle from onnxferry, so it stays: give another --out.")


def _under(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {f"{folder}/{name}": content for name, content in files.items()}


def _licences(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A copy of each licence, all in one folder."""
    found = {}
    for name, content in files.items():
        path = PurePosixPath(name)
        if _LICENCE.fullmatch(path.name):
            parts = [part.removesuffix(".dist-info") for part in path.parts if part not in ("packages", "licenses")]
            found[f"licences/{'-'.join(parts)}"] = content
    return found


def _write(archive: Path, files: Mapping[str, bytes], progress: Progress) -> None:
    now = time.localtime()[:6]
    with replacing(archive) as file, zipfile.ZipFile(file, "w") as packed:
        packed.comment = _MARK
        for done, name in enumerate(sorted(files)):
            progress("Packing", done, len(files))
            entry = zipfile.ZipInfo(name, now)
            entry.external_attr = 0o100644 << 16
            packed.writestr(entry, files[name], zipfile.ZIP_DEFLATED, compresslevel=3)
