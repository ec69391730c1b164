"""A folder for each class, with or without folders for the splits."""

import logging
import unicodedata
from pathlib import Path

from onnxferry.data.dataset import listed, loose_name
from onnxferry.data.listing import SPLIT_NAMES, Listing
from onnxferry.data.splits import TRAIN
from onnxferry.errors import DataError
from onnxferry.image_files import images_under, is_clutter, is_image_name

_log = logging.getLogger(__name__)


def list_folder(root: Path) -> Listing:
    folders = _subfolders(root)
    # Unpacking an archive often adds a folder around the data.
    wrapper = len(folders) == 1 and folders[0].name.lower() not in SPLIT_NAMES
    if wrapper and not _loose_images(root) and not _loose_images(folders[0]):
        return list_folder(folders[0])
    by_split = [(SPLIT_NAMES[folder.name.lower()], folder) for folder in folders if folder.name.lower() in SPLIT_NAMES]
    # A folder called `train` that holds only pictures may be a class of vehicle.
    if not any(_subfolders(folder) for _, folder in by_split):
        if len(by_split) == len(folders) > 1:
            raise DataError(f"The splits in {root} have no class folders; sort the images, or list them in a CSV file.")
        by_split = [(TRAIN, root)]
    elif others := [folder.name for folder in folders if folder.name.lower() not in SPLIT_NAMES]:
        _log.warning("Left out %s in %s, which is not one of its splits.", listed(others), root)

    listing = Listing()
    spellings: dict[str, str] = {}
    for split, parent in sorted(by_split):
        classes = _subfolders(parent)
        if (classes or parent != root) and (strays := _loose_images(parent)):
            _log.warning("Left out %d image(s) in %s that are in no class folder.", len(strays), parent)
        for folder in classes or [root] * (parent == root):
            label = _label(folder, spellings, classes)
            for path in images_under(folder):
                listing.add(path, label, split)
    if not listing.paths:
        raise DataError(f"{root} holds no images. Give a folder with a sub-folder of images for each class.")
    return listing


def _label(folder: Path, spellings: dict[str, str], siblings: list[Path]) -> str:
    """The folder's name as the first split spelled it. Two folders side by side are always two classes."""
    name = unicodedata.normalize("NFC", folder.name or folder.resolve().name)
    first = spellings.setdefault(loose_name(name), name)
    return name if first == name or folder.with_name(first) in siblings else first


def _subfolders(parent: Path) -> list[Path]:
    """Those that hold an image somewhere."""
    folders = sorted(path for path in parent.iterdir() if not is_clutter(path.name) and path.is_dir())
    return [folder for folder in folders if next(images_under(folder), None)]


def _loose_images(parent: Path) -> list[Path]:
    return [path for path in parent.iterdir() if is_image_name(path.name) and not is_clutter(path.name)]
