"""The Python packages and the C++ runtime that go into a bundle, fetched with the user's own pip settings."""

import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pip  # noqa: F401 (an environment that uv made has none)
from packaging.requirements import Requirement

from onnxferry.errors import DownloadError

_OUR_PACKAGES = ("onnxferry", "onnxferry_train", "onnxferry_export", "onnxferry_bench", "onnxferry_cli")
# pip's scripts name this machine's Python, and SymPy serves only ONNX Runtime's conversion tools.
_UNNEEDED = re.compile(r"(?:bin|Scripts|share|i?sympy|mpmath)\b|.*/__pycache__/")
# Microsoft's signed libraries. The hash pins them, and nothing else in that wheel is used.
_CPP_WHEEL = "msvc-runtime==14.44.35112 --hash=sha256:aba7fbe71897d25ed53fbb7f391e9f50289378a8a9ae218ba18530c663448391"
_CPP_LIBRARIES = ("msvcp140.dll", "msvcp140_1.dll", "vcruntime140.dll", "vcruntime140_1.dll")


def windows_packages(target: str, python_version: str, folder: Path) -> tuple[dict[str, bytes], str | None]:
    """Our dependencies' files, and the requirement for a package that the PC must fetch for itself."""
    for_npu = target == "ryzen-ai"
    system = {"sys_platform": "win32", "platform_machine": "AMD64", "extra": "windowsml" if for_npu else "directml"}
    declared = map(Requirement, importlib.metadata.requires("onnxferry") or ())
    wanted = [str(each).partition(";")[0] for each in declared if each.marker is None or each.marker.evaluate(system)]
    # pip judges markers by this machine, so it would miss click's need of colorama.
    _install(folder, python_version, *wanted, "colorama", *["pip"] * for_npu)
    files = {name: content for name, content in _files_in(folder).items() if not _UNNEEDED.match(name)}
    if not for_npu:
        return files, None
    # That wheel says "All rights reserved", and grants no right to pass it on. Its ONNX Runtime is MIT.
    (catalog,) = importlib.metadata.distributions(name="windowsml", path=[str(folder)])
    allowed = {name: content for name, content in files.items() if not name.startswith("windowsml")}
    return allowed, f"windowsml=={catalog.version}"


def cpp_runtime(folder: Path) -> dict[str, bytes]:
    """ONNX Runtime needs these, and neither Windows nor python.org's build has them all."""
    folder.mkdir()
    (folder / "wanted.txt").write_text(_CPP_WHEEL)
    _install(folder / "files", "3.11", "--no-deps", "--requirement", str(folder / "wanted.txt"))
    by_name = {path.name: path for path in (folder / "files").rglob("*")}
    libraries = {name: by_name[name].read_bytes() for name in _CPP_LIBRARIES}
    return libraries | {"LICENSE-Visual-Cpp.txt": by_name["LICENSE"].read_bytes()}


def our_packages() -> dict[str, bytes]:
    """This very onnxferry, without the records of where it was installed from."""
    files: dict[str, bytes] = {}
    for name in _OUR_PACKAGES:
        spec = importlib.util.find_spec(name)
        assert spec is not None
        assert spec.origin is not None
        files |= {f"{name}/{part}": content for part, content in _files_in(Path(spec.origin).parent).items()}
    ours = importlib.metadata.distribution("onnxferry")
    for name in ("METADATA", "licenses/LICENSE"):
        files[f"onnxferry-{ours.version}.dist-info/{name}"] = (ours.read_text(name) or "").encode()
    return {name: content for name, content in files.items() if not _UNNEEDED.match(name)}


def _files_in(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _install(folder: Path, python_version: str, *arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "pip", "install", "--quiet", "--no-input", "--no-compile", "--no-user"]
    platform = ["--platform", "win_amd64", "--python-version", python_version, "--only-binary", ":all:"]
    result = subprocess.run(
        [*command, *platform, "--target", str(folder), *arguments], capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        errors = re.findall(r"ERROR: (.*)", result.stderr) or [f"its exit code was {result.returncode}"]
        raise DownloadError(f"pip cannot fetch the Windows packages for Python {python_version}: {errors[-1][:300]}")
