"""Find image files, passing over what operating systems and notebooks leave among them."""

import glob
import logging
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from onnxferry.image.decoding import SUFFIXES

_CLUTTER = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"})

_log = logging.getLogger(__name__)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def leads_back(path: Path, read_already: Path | None = None) -> bool:
    """Whether `path` is a link to a folder above itself, or into `read_already`. It is named, once."""
    is_junction = sys.platform == "win32" and path.lstat().st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    if not (is_junction or path.is_symlink()):
        return False
    target = Path(os.path.realpath(path))
    above = {Path(os.path.realpath(folder)) for folder in path.absolute().parents}
    is_loop = target.is_symlink() or any(folder.is_relative_to(target) for folder in above)
    if is_loop or (read_already is not None and target.is_relative_to(os.path.realpath(read_already))):
        _name_link(path.absolute())
        return True
    return False


@lru_cache(maxsize=1024)
def _name_link(path: Path) -> None:
    _log.warning("Passed over %s, a link that leads back into the folders around it.", path)


def images_under(folder: str | Path, read_already: Path | None = None) -> Iterator[str]:
    """Every image at any depth, in name order. A folder that cannot be read raises OSError."""
    for found in _walk(folder, read_already):
        if isinstance(found, OSError):
            raise found
        yield found


def _walk(folder: str | Path, read_already: Path | None = None) -> Iterator[str | OSError]:
    visited, errors = set(), list[OSError]()
    for parent, folders, files in os.walk(folder, onerror=errors.append, followlinks=True):
        yield from errors
        errors.clear()
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(
            name for name in folders if not (is_clutter(name) or leads_back(Path(parent, name), read_already))
        )
        # Strings, not Paths: Python 3.11 interns each Path's parts, which adds up over many files.
        prefix = parent.rstrip(os.sep) + os.sep
        yield from (prefix + name for name in sorted(files) if is_image_name(name) and not is_clutter(name))
    yield from errors


def expand(inputs: Iterable[str]) -> Iterator[str]:
    """Turn files, folders and the wildcards that Windows leaves unexpanded into file names.

    An input that names nothing, and a folder that cannot be read, come through to fail under their own names.
    """
    for text in inputs:
        matches = [text]
        if not os.path.lexists(text):
            pattern = text.replace("[", "[[]")  # Brackets are ordinary in Windows file names.
            names = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (Path.glob refuses absolute patterns)
            matches = [name for name in names if is_image_name(name) or ("**" not in text and Path(name).is_dir())]
        nothing = True
        for match in matches:
            for found in _walk(match) if Path(match).is_dir() else [match]:
                nothing = False
                yield found if isinstance(found, str) else os.fspath(found.filename)
        if nothing:
            yield text
