"""The folders in which providers keep what they have compiled."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from onnxferry.providers.base import Candidate
from onnxferry.providers.cache_key import candidate_key
from onnxferry.providers.engines.placement import scratch_folder

_LAST_USED = "last-used"
_UNUSED_SECONDS = 90 * 24 * 3600


def compiled_folder(candidate: Candidate) -> Path:
    return candidate.cache_dir / "compiled" / candidate_key(candidate)


def compile_cache(candidate: Candidate, batch_size: int | None) -> str:
    """A folder for this session alone. Compilers know a model by its names, and not by its weights or shapes."""
    folder = compiled_folder(candidate) / str(batch_size or "whole")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / _LAST_USED).touch()
    except OSError:
        return str(scratch_folder())
    return str(folder)


def discard(candidate: Candidate) -> None:
    """What a failed or interrupted compiler leaves would be loaded next time. Long unused models go too."""
    folder = compiled_folder(candidate)
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        for marker in folder.parent.glob(f"*/{_LAST_USED}"):
            if time.time() - marker.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(marker.parent)
