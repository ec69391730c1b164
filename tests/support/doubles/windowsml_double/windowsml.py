"""A stand-in for the `windowsml` package: a catalog that offers the NPU's provider."""

import enum
from pathlib import Path

import ort_double


class EpReadyState(enum.IntEnum):
    Ready = 0
    NotReady = 1
    NotPresent = 2


class _Provider:
    name = "VitisAIExecutionProvider"
    version = "1.8.60"

    def __init__(self):
        self._attached = False
        self._downloaded = Path(ort_double.settings()["folder"], "downloaded")

    @property
    def ready_state(self):
        if not self._downloaded.exists():
            return EpReadyState.NotPresent
        return EpReadyState.Ready if self._attached else EpReadyState.NotReady

    @property
    def library_path(self):
        return "onnxruntime_vitisai_ep.dll" if self._attached else ""

    def ensure_ready(self):
        if ort_double.settings().get("updates_paused"):
            raise OSError("0x80240017")
        self._downloaded.touch()
        self._attached = True


class EpCatalog:
    def find_all_providers(self):
        return [_Provider()]
