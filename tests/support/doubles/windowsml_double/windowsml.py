"""A stand-in for the `windowsml` package: a catalog that offers the double's provider."""

import enum
from pathlib import Path

import ort_double


class EpReadyState(enum.IntEnum):
    Ready = 0
    NotReady = 1
    NotPresent = 2


class _Provider:
    version = "1.8.60"

    def __init__(self, name):
        self.name, self._attached = name, False
        self._folder = Path(ort_double.settings()["folder"])
        self._downloaded = self._folder / "downloaded"

    @property
    def ready_state(self):
        if not self._downloaded.exists():
            return EpReadyState.NotPresent
        return EpReadyState.Ready if self._attached else EpReadyState.NotReady

    @property
    def library_path(self):
        library = self._folder / "Program Files" / "WindowsApps" / "Provider_1.8_x64" / "ExecutionProvider" / "ep.dll"
        library.parent.mkdir(parents=True, exist_ok=True)
        library.touch()
        return str(library) if self._attached else ""

    def ensure_ready(self):
        if self.name in ort_double.settings().get("blocked", ()):
            raise OSError("0x80240017")
        self._downloaded.touch()
        self._attached = True


class EpCatalog:
    def find_all_providers(self):
        given = ort_double.settings()
        return list(map(_Provider, dict.fromkeys([*given.get("blocked", ()), given["provider"]])))
