"""This machine and its libraries, for bug reports and benchmarks."""

import importlib.metadata
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxferry.system import hardware
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.ort import installed_builds, onnxruntime


def describe_machine() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "onnxruntime": onnxruntime().__version__}
    for name in ("onnxferry", "torch", "openvino", "nncf"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "cpu": hardware.cpu_name(),
        "cpu_model": hardware.cpu_model(),
        "threads": usable_cpus(),
        "drivers": hardware.drivers(),
        "build": " ".join(installed_builds(Path(onnxruntime().__path__[0]).parent)) or "onnxruntime",
        "available_providers": onnxruntime().get_available_providers(),
        "versions": versions,
    }
