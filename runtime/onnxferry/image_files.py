"""Find image files, passing over what operating systems and notebooks leave among them."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnxferry.images import SUFFIXES

_CLUTTER = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"})


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def images_under(folder: str | Path) -> Iterator[str]:
    """Every image at any depth, in name order. A link that leads back up is not followed again."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        # Strings, not Paths: Python 3.11 interns each Path's parts, which adds up over many files.
        prefix = parent.rstrip(os.sep) + os.sep
        yield from (prefix + name for name in sorted(files) if is_image_name(name) and not is_clutter(name))


def expand(inputs: Iterable[str]) -> Iterator[str]:
    """Turn files, folders and the wildcards that Windows leaves unexpanded into file names.

    An input that names nothing comes through as it is, to fail under its own name.
    """
    for text in inputs:
        matches = [text]
        if not os.path.lexists(text):
            pattern = text.replace("[", "[[]")  # Brackets are ordinary in Windows file names.
            found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (Path.glob refuses absolute patterns)
            matches = [name for name in found if is_image_name(name) or ("**" not in text and Path(name).is_dir())]
        nothing = True
        for match in matches:
            for name in images_under(match) if Path(match).is_dir() else [match]:
                nothing = False
                yield name
        if nothing:
            yield text
