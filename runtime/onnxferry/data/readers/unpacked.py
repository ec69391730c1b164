"""Folders in the cache for the images that come inside another file."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from onnxferry.data.dataset import UNPACKED_FOLDER
from onnxferry.data.fingerprints import digest
from onnxferry.errors import DataError
from onnxferry.system.storage import cache_folder, rename, writing_to

MAX_BYTES, MAX_FILES = 64 * 2**30, 2_000_000
_MOST_GROWTH, _ALWAYS_ALLOWED = 100, 2**28


def require_room(source: Path, size: int, count: int) -> None:
    """Refuse, before anything is written, what would fill the disk."""
    if size > MAX_BYTES or count > MAX_FILES or size > max(_ALWAYS_ALLOWED, _MOST_GROWTH * source.stat().st_size):
        raise DataError(
            f"{source} unpacks to {count:,} files and {size / 2**30:,.1f} GB. The limits are {MAX_FILES:,} files, "
            f"{MAX_BYTES // 2**30} GB and {_MOST_GROWTH} times its own size: unpack it yourself, and give the folder."
        )


def unpacked(source: Path, unpack: Callable[[Path], None]) -> Path:
    """The folder that `unpack` has filled, now or before. It is there whole or not at all."""
    stats = source.stat()
    key = digest(ascii((source.resolve(), stats.st_size, stats.st_mtime_ns, stats.st_ctime_ns)).encode()).hex()
    folder = cache_folder().absolute() / UNPACKED_FOLDER / key
    if not folder.exists():
        partial = folder.with_name(f"{key}.{os.urandom(4).hex()}.partial")
        try:
            with writing_to(folder):
                partial.mkdir(parents=True)
                unpack(partial)
                if not folder.exists():
                    rename(partial, folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
