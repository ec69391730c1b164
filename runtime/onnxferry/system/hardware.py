"""Names and driver versions of this machine's hardware, for bug reports and cache keys."""

import platform
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_LINUX_DRIVERS = {
    "NVIDIA": "/proc/driver/nvidia/version",
    "amdgpu": "/sys/module/amdgpu/version",
    "amdxdna": "/sys/module/amdxdna/version",
    "ROCm": "/opt/rocm/.info/version",
}
_WINDOWS_CLASSES = {
    "display": "{4d36e968-e325-11ce-bfc1-08002be10318}",
    "compute accelerator": "{f01a9d53-3ff6-48d2-9f97-c8a7004be10c}",
}


@cache
def cpu_name() -> str:
    with suppress(OSError, TypeError):
        if sys.platform == "win32":
            return _registry_text(r"HARDWARE\DESCRIPTION\System\CentralProcessor\0", "ProcessorNameString")
        with Path("/proc/cpuinfo").open() as cpuinfo:
            if name := re.search(r"model name\s*: (.*)", cpuinfo.read(1024)):
                return name[1]
    return platform.machine()


def cpu_model() -> str:
    """Its family and model, since a cloud's CPUs of several generations share one name."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as cpuinfo:
        return " ".join(re.findall(r"(?m)^(?:cpu family|model|CPU part)\s*: (.*)", cpuinfo.read(1024))[:2])
    return platform.processor()


@cache
def drivers() -> tuple[str, ...]:
    """The operating system's release, then one line for each GPU or NPU driver."""
    found = [f"{platform.system()} {platform.release()}"]
    if sys.platform == "win32":
        for guid in _WINDOWS_CLASSES.values():
            for slot in range(16):
                key = rf"SYSTEM\CurrentControlSet\Control\Class\{guid}\{slot:04}"
                with suppress(OSError):
                    found.append(f"{_registry_text(key, 'DriverDesc')} {_registry_text(key, 'DriverVersion')}")
    for name, path in _LINUX_DRIVERS.items():
        with suppress(OSError, IndexError):
            found.append(f"{name} {Path(path).read_text().splitlines()[0]}")
    return tuple(found)


if sys.platform == "win32":
    import winreg

    def _registry_text(key: str, name: str) -> str:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as opened:
            return str(winreg.QueryValueEx(opened, name)[0]).strip()
