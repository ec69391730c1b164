"""Where onnxferry keeps its cache, and how it writes files without ever leaving half of one."""

import glob
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

import platformdirs

from onnxferry.errors import OutputError, first_line

StrPath: TypeAlias = str | os.PathLike[str]

_PAUSES_BETWEEN_RENAMES = (0.02, 0.1, 0.3, 0.6, 1, 2)


def cache_folder() -> Path:
    return Path(os.environ.get("ONNXFERRY_CACHE") or platformdirs.user_cache_dir("onnxferry", False))


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a full disk or a refused write as our own error."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {first_line(error)}.") from error


def require_replaceable(path: Path, is_ours: Callable[[BinaryIO], bool], objection: str) -> None:
    """Refuse, before any work, to replace a file that is not of the kind that is to be written."""
    with writing_to(path):
        if path.exists():
            with path.open("rb") as file:
                if not is_ours(file):
                    raise OutputError(f"{path} {objection}, so it stays: give another name.")


def rename(source: Path, target: Path) -> None:
    """Try for a few seconds, since on Windows a virus scanner can hold a new file open."""
    for pause in _PAUSES_BETWEEN_RENAMES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block ends well."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Delete what a killed `replacing` left beside `path`, or in it. Only for the holder of its lock."""
    ending = f"{'[0-9a-f]' * 8}.partial"
    with suppress(OSError):
        for partial in (*path.parent.glob(f".{glob.escape(path.name)}.{ending}"), *path.glob(f".*.{ending}")):
            partial.unlink()


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
