"""A folder for each class, with or without folders for the splits."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from onnxferry.data import Dataset
from onnxferry.data.dataset import listed, loose_name
from onnxferry.data.readers.file_names import classes_in_names
from onnxferry.data.readers.label_lists import require_single_labels
from onnxferry.data.readers.listing import Listing, listed_dataset
from onnxferry.data.readers.split_names import (
    PLAIN_NAMES,
    is_generic_name,
    is_named_for_training,
    split_named,
    split_within,
)
from onnxferry.data.splits import TRAIN
from onnxferry.errors import DataError
from onnxferry.image.files import images_under, is_clutter, is_image_name, leads_back
from onnxferry.system.progress import Progress

_UNLABELLED = ("unlabelled", "unlabeled")

_log = logging.getLogger(__name__)


def read_folder(root: Path, progress: Progress) -> Dataset:
    listing = list_folder(root)
    require_single_labels(str(root), listing.labels, ",")
    return listed_dataset(str(root), listing, progress)


def list_folder(root: Path, split: int | None = None) -> Listing:
    split = TRAIN if is_named_for_training(root) else split
    folders = subfolders(root)
    if _is_wrapped(root, folders) and split_named(folders[0].name) is None:
        return list_folder(folders[0], split)
    if by_name := _by_file_name(root, folders, split):
        return by_name
    listing = Listing("a folder for each class" if folders else "one folder of images")
    sources: list[tuple[Path, Path, int | None]]
    if splits := _split_folders(root, folders):
        classes = [(folder, split) for parent, split in splits.items() for folder in _classes_of_split(parent)]
        listing.layout = "a folder for each split and class"
        listing.read_as_in_version_1 = all(
            folder.parent in splits and folder.parent.name.lower() in PLAIN_NAMES for folder, _ in classes
        )
        if not classes:
            raise DataError(
                f"{listed([folder.name for folder in splits])} in {root} are splits, with no class folders in them: "
                "sort the images, or list them in a CSV file."
            )
        sources = [(folder, folder, split) for folder, split in classes if not _is_unlabelled(folder, classes)]
    elif folders:
        _pass_over_loose_images(root)
        _refuse_split_among_classes(root, folders)
        sources = list(_sources_by_class(root, folders, split))
        listing.read_as_in_version_1 = len(sources) == len(folders)
    else:
        sources = [(root, root, split)]

    spellings: dict[str, tuple[str, Path]] = {}
    for class_folder, source, source_split in sources:
        label = _label(class_folder, spellings)
        for path in images_under(source, read_already=class_folder.parent if folders else None):
            listing.add(path, label, source_split)
    if not listing.paths:
        advice = (
            "Unpack its zips, or give one of them"
            if any(root.glob("*.zip"))
            else "Give a folder with a sub-folder of images for each class"
        )
        raise DataError(f"{root} holds no images. {advice}.")
    return listing


def _by_file_name(root: Path, folders: list[Path], split: int | None) -> Listing | None:
    """For images that are loose in `root`, or in its splits."""
    if not all(is_generic_name(folder.name) for folder in folders):
        return None
    listing, unlabelled = Listing("the class in each file's name", read_as_in_version_1=False), []
    for folder in folders or [root]:
        inner = _unwrapped(folder)
        paths = [] if subfolders(inner) else sorted(_loose_images(inner))
        labels = classes_in_names(paths)
        unlabelled += [inner.name] * bool(paths and not labels)
        for path, label in zip(paths, labels or (), strict=False):
            listing.add(str(path), label, split if (own := split_named(folder.name)) is None or not folders else own)
    if listing.paths and unlabelled:
        _log.warning("Left out %s in %s, whose images have no labels.", listed(unlabelled), root)
    return listing if listing.paths else None


def _split_folders(root: Path, folders: list[Path]) -> dict[Path, int]:
    """Those of `folders` that are splits, training first. None are if they are classes."""
    splits = _named_splits(folders)
    # Alone and with no class folders, `train` may be a class of vehicle, and `valid` a class of banknote.
    if len(set(splits.values())) < 2 and len(splits) < len(folders):
        splits = splits if any(len(subfolders(_unwrapped(folder))) > 1 for folder in splits) else {}
    elif len(folders) == 1 and not subfolders(folders[0]):
        splits = {}
    if splits and (others := [folder.name for folder in folders if folder not in splits]):
        _log.warning("Left out %s in %s, which is not one of its splits.", listed(others), root)
    return dict(sorted(splits.items(), key=lambda item: item[1]))


def _refuse_split_among_classes(root: Path, classes: list[Path]) -> None:
    """`train` and `valid` are ordinary classes, and so is `test` beside only `control`."""
    for folder in classes if len(classes) > 2 else []:
        is_split = split_named(folder.name) not in (None, TRAIN) and folder.name.lower() != "valid"
        if is_split or folder.name.lower() in _UNLABELLED:
            raise DataError(
                f"{folder.name!r} in {root} looks like images with no labels, and would become a class. "
                "Move it out or, if it is a class, rename it."
            )


def _is_unlabelled(folder: Path, classes: list[tuple[Path, int]]) -> bool:
    """`test/unknown` is how images with no labels are fed to torchvision's `ImageFolder`."""
    if folder.name.lower() not in {*_UNLABELLED, "unknown", "images"}:
        return False
    related = sum(each.parent == folder.parent or each.name == folder.name for each, _ in classes)
    if is_alone := related == 1 < len(classes):
        _log.warning("Left out %s, whose images have no labels.", folder)
    return is_alone


def _named_splits(folders: list[Path]) -> dict[Path, int]:
    splits = {folder: split for folder in folders if (split := split_named(folder.name)) is not None}
    # `seg_train` is a split if `seg_test` is beside it.
    alike: dict[str, dict[Path, int]] = defaultdict(dict)
    for folder in folders:
        if found := split_within(folder.name):
            alike[found[1]][folder] = found[0]
    for siblings in alike.values():
        splits |= siblings if len(set(siblings.values())) > 1 else {}
    return splits


def _classes_of_split(folder: Path) -> list[Path]:
    inner = _unwrapped(folder)
    _pass_over_loose_images(inner)
    return subfolders(inner)


def _sources_by_class(root: Path, classes: list[Path], split: int | None) -> Iterator[tuple[Path, Path, int | None]]:
    """Each class, a folder of its images, and their split. Some sets are laid out as CLASS/SPLIT."""
    inner = {folder: [] if _loose_images(folder) else subfolders(_unwrapped(folder)) for folder in classes}
    splits = {folder: _named_splits(within) for folder, within in inner.items()}
    if any(len(set(named.values())) > 1 for named in splits.values()):
        for folder, within in inner.items():
            yield from ((folder, source, splits[folder].get(source, split)) for source in within or [folder])
        return
    names = [{loose_name(each.name) for each in within} for within in inner.values() if within]
    if len(names) > max(1, len(classes) / 2) and len(shared := set.intersection(*names)) > 1:
        raise DataError(
            f"{listed([folder.name for folder in classes])} in {root} hold the same folders, {listed(sorted(shared))}, "
            "so either could be the classes. If the outer ones are splits, call them train, val and test; "
            "if they are the classes, list the images in a CSV file."
        )
    yield from ((folder, folder, split) for folder in classes)


def _label(folder: Path, spellings: dict[str, tuple[str, Path]]) -> str:
    """The folder's name as the first split spelled it. Two folders side by side are always two classes."""
    name = unicodedata.normalize("NFC", folder.name or folder.resolve().name)
    first, parent = spellings.setdefault(loose_name(name), (name, folder.parent))
    is_beside = first != name and (parent == folder.parent or first in (each.name for each in folder.parent.iterdir()))
    return name if is_beside else first


def _is_wrapped(parent: Path, folders: list[Path]) -> bool:
    """Unpacking an archive often adds a folder around the data, or doubles one."""
    if len(folders) != 1 or _loose_images(parent):
        return False
    is_doubled_split = split_named(parent.name) is not None and folders[0].name == parent.name
    return is_doubled_split or not _loose_images(folders[0])


def _unwrapped(folder: Path) -> Path:
    inner = subfolders(folder)
    return _unwrapped(inner[0]) if _is_wrapped(folder, inner) else folder


def subfolders(parent: Path) -> list[Path]:
    """Those that hold an image somewhere. One that cannot be read raises OSError."""
    found = []
    for path in sorted(parent.iterdir()):
        if is_clutter(path.name) or leads_back(path, parent if _is_link_to_sibling(path) else None):
            continue
        if path.is_symlink() and not path.suffix:
            path.stat()  # A link to a drive that is not there may be a whole class.
        if path.is_dir() and next(images_under(path, read_already=parent), None):
            found.append(path)
    return found


def _is_link_to_sibling(path: Path) -> bool:
    return (
        path.is_symlink()
        and path.is_dir()
        and path.resolve().parent == path.parent.resolve()
        and not is_clutter(path.resolve().name)
    )


def _loose_images(parent: Path) -> list[Path]:
    return [path for path in parent.iterdir() if is_image_name(path.name) and not is_clutter(path.name)]


def _pass_over_loose_images(parent: Path) -> None:
    if strays := _loose_images(parent):
        _log.warning("Left out %d image(s) in %s that are in no class folder.", len(strays), parent)
