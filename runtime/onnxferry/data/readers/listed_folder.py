"""A folder whose labels are in lists, and not in folders' names: as Kaggle, Roboflow and Hugging Face give them."""

import logging
from pathlib import Path

from onnxferry.data import Dataset
from onnxferry.data.readers.csv_list import NoLabelsError, list_csv, lists_in
from onnxferry.data.readers.folders import subfolders
from onnxferry.data.readers.label_lists import require_single_labels
from onnxferry.data.readers.listing import Listing, listed_dataset
from onnxferry.data.readers.split_names import is_generic_name, split_named, split_of_file
from onnxferry.errors import DataError
from onnxferry.system.progress import Progress

_USUAL_NAMES = ("metadata", "_classes", "labels")

_log = logging.getLogger(__name__)


def has_lists(root: Path) -> bool:
    """Class folders come first, since a CSV beside them may be anything, such as our own predictions."""
    if not (root.is_dir() and _lists(root)):
        return False
    parents = [root, *(folder for folder in subfolders(root) if is_generic_name(folder.name))]
    return all(sum(not is_generic_name(each.name) for each in subfolders(parent)) < 2 for parent in parents)


def read_lists(root: Path, progress: Progress) -> Dataset:
    listing, splits, unlabelled = Listing(""), dict[int | None, Path](), []
    for path, split in _lists(root).items():
        try:
            listing.extend(list_csv(path), split)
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
    require_single_labels(str(root), listing.labels, ", ")
    return listed_dataset(str(root), listing, progress)


def _lists(root: Path) -> dict[Path, int | None]:
    """Those whose names say that they hold labels, each with its split."""
    found: dict[Path, int | None] = {}
    for folder in [root, *sorted(each for each in root.iterdir() if each.is_dir() and is_generic_name(each.name))]:
        for path in lists_in(folder):
            split = split_of_file(path)
            if split is not None or any(name in path.stem.lower() for name in _USUAL_NAMES):
                found[path] = split_named(folder.resolve().name) if split is None else split
    return found
