"""A folder whose labels are in lists, and not in folders' names: as Kaggle, Roboflow and Hugging Face give them."""

import logging
from pathlib import Path

from onnxferry.data import Dataset
from onnxferry.data.readers.csv_list import NoLabelsError, dataset_of_list, list_csv, lists_in
from onnxferry.data.readers.folders import subfolders
from onnxferry.data.readers.listing import Listing
from onnxferry.data.readers.pixel_csv import holds_pixels
from onnxferry.data.readers.split_names import is_generic_name, is_numbered_part, split_named, split_of_file
from onnxferry.errors import DataError
from onnxferry.system.progress import Progress

_USUAL_NAMES = ("metadata", "_classes", "labels")

_log = logging.getLogger(__name__)


def has_lists(root: Path) -> bool:
    """Class folders come first, since a CSV beside them may be anything, such as our own predictions."""
    if not (root.is_dir() and any(map(lists_in, _places(root)))):
        return False
    parents = [root, *(folder for folder in subfolders(root) if is_generic_name(folder.name))]
    classes = (
        sum(not (is_generic_name(each.name) or is_numbered_part(each.name)) for each in subfolders(parent))
        for parent in parents
    )
    return max(classes) < 2 and bool(_lists(root))


def read_lists(root: Path, progress: Progress, multi_label: bool = False) -> Dataset:
    listing, splits, unlabelled = Listing(""), dict[int | None, Path](), []
    for path, split in _lists(root).items():
        try:
            listing.extend(list_csv(path, multi_label), split)
        except NoLabelsError as error:
            unlabelled.append((path, error))
            continue
        if splits.setdefault(split, path) != path:
            raise DataError(f"{splits[split]} and {path} could each hold the labels: give one of them as the data.")
    if not listing.paths:
        raise unlabelled[0][1]
    for path, _ in unlabelled:
        _log.warning("Left out %s, which has no labels.", path)
    listing.layout = f"images listed in {', '.join(path.relative_to(root).as_posix() for path in splits.values())}"
    return dataset_of_list(root, listing, progress, multi_label)


def _places(root: Path) -> list[Path]:
    return [root, *sorted(each for each in root.iterdir() if each.is_dir() and is_generic_name(each.name))]


def _lists(root: Path) -> dict[Path, int | None]:
    """Those whose names say that they hold labels, each with its split; or else any that reads as a list of them."""
    found: dict[Path, int | None] = {}
    paths = [path for folder in _places(root) for path in lists_in(folder) if not holds_pixels(path)]
    for path in paths:
        split = split_of_file(path)
        if split is not None or any(name in path.stem.lower() for name in _USUAL_NAMES):
            found[path] = split_named(path.parent.resolve().name) if split is None else split
    return found or {path: split_named(path.parent.resolve().name) for path in paths if _has_labels(path)}


def _has_labels(path: Path) -> bool:
    try:
        list_csv(path, multi_label=True)
    except DataError as error:
        _log.warning("Passed over a list: %s", error)
        return False
    return True
