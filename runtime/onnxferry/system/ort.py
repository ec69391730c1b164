"""The one place that imports ONNX Runtime and opens its sessions."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from onnxferry.errors import InstallError, install_hint

CPU_PROVIDER = "CPUExecutionProvider"

_BUILDS = ("", "_gpu", "_directml", "_windowsml", "_vitisai", "_migraphx", "_rocm", "_openvino", "_qnn")
_FATAL_ONLY = 4
_SPIN_MICROSECONDS = 500
_DIRECTX_ERRORS = {
    "887A0002": "there is no such GPU",
    "887A0004": "no GPU here supports DirectX 12",
    "887A0005": "the GPU was removed or reset",
    "887A0006": "the GPU stopped responding",
}
_profiles: list[tuple[Path, list[Any]]] = []

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Now, since a library that export uses may import it before we do.


@cache
def onnxruntime() -> Any:
    """Import ONNX Runtime, with its telemetry off."""
    try:
        import onnxruntime as module
    except ImportError as error:
        cause = "is not installed" if error.name == "onnxruntime" else f"does not load ({error})"
        raise InstallError(
            f"ONNX Runtime {cause}: {install_hint('cpu')}, "
            "or with cuda, directml, windowsml or migraphx in place of cpu."
        ) from error
    builds = installed_builds(Path(module.__path__[0]).parent)
    if len(builds) > 1 or not hasattr(module, "InferenceSession"):
        raise InstallError(
            f"ONNX Runtime builds have overwritten each other here ({', '.join(builds)}): "
            f"run `pip uninstall -y {' '.join(builds)}`, then install only one."
        )
    module.disable_telemetry_events()  # Windows ML builds ignore the variable.
    return module


def installed_builds(site_packages: Path) -> list[str]:
    """The distributions that have written the `onnxruntime` folder in `site_packages`."""
    found = {info.name.partition("-")[0] for info in site_packages.glob("onnxruntime*.dist-info")}
    return [f"onnxruntime{build}".replace("_", "-") for build in _BUILDS if f"onnxruntime{build}" in found]


def session_options(threads: int) -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY  # Errors reach us as exceptions.
    # Long enough to catch the next call of a loop, short enough for an idle app on battery.
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
    return options


def emulate_int8(options: Any) -> None:
    """Do a quantized graph's sums in float, where full 8-bit weights cannot saturate."""
    options.add_session_config_entry("session.disable_quant_qdq", "1")


def open_session(
    source: bytes | str,
    options: Any,
    providers: Sequence[tuple[str, Mapping[str, str]]] | None = ((CPU_PROVIDER, {}),),
) -> Any:
    """Open a session that never moves to the CPU by itself and takes no settings from the model."""
    for folder, sessions in _profiles:
        options.enable_profiling, options.profile_file_prefix = True, str(folder / str(len(sessions)))
    session = onnxruntime().InferenceSession(
        source, options, providers, enable_fallback=False, read_config_from_model=False
    )
    for _, sessions in _profiles:
        sessions.append(session)
    return session


@contextmanager
def profiling(folder: Path) -> Iterator[list[Any]]:
    """Yields a list of the sessions that the block opens, each of which writes a profile into `folder`."""
    _profiles.append((folder, []))
    try:
        yield _profiles[-1][1]
    finally:
        _profiles.pop()


def describe_failure(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it ran out of memory"
    text = " ".join(str(error).split()) or type(error).__name__
    if re.search(r"Unsupported model IR version|is till opset", text):
        version = re.search(r"IR version: \d+|Opset \d+", text)
        return f"the file is too new for this ONNX Runtime ({version[0] if version else 'its opset'})"
    for code, meaning in _DIRECTX_ERRORS.items():
        if code in text.upper():
            return f"{meaning} (DirectX error {code})"
    # Drop the prefix, and the C++ source location and signature that come before the cause.
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    return re.sub(r"\S*[\\/](\w+\.(?:cc|cpp|h))\b", r"\1", text)[:400].rstrip(". ")
