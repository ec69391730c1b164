"""From the names in a list to files, where a list gives only ids, or leaves out the folder."""

import filecmp
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from onnxferry.data.dataset import listed
from onnxferry.data.readers.split_names import split_named, split_of_file, split_within
from onnxferry.errors import DataError
from onnxferry.image.files import images_under, is_image_name

_NAMES_TO_TRY = 20


def find_images(list_path: Path, names: Sequence[str]) -> list[str]:
    """A name that nothing matches comes back as a path beside the list, to fail under that name."""
    root = list_path.parent
    beside = [str(root / name) for name in names]
    if any(Path(path).is_file() for path in beside[:: -(-len(beside) // _NAMES_TO_TRY)]):
        return beside
    wanted, by_folder = set(names), defaultdict[str, dict[str, str]](dict)
    depths = {name.count("/") + 1 for name in wanted}
    for path in images_under(root):
        parts = Path(path).relative_to(root).parts
        for folder, name in (("/".join(parts[:-depth]), "/".join(parts[-depth:])) for depth in depths):
            key = name if name in wanted else name.removesuffix(PurePosixPath(name).suffix)
            if key in wanted and by_folder[folder].setdefault(key, path) != path:
                raise DataError(
                    f"{key!r} in {list_path} could be {by_folder[folder][key]} or {path}: give its extension."
                )
    if not by_folder and not any(map(is_image_name, wanted)):
        raise DataError(f"No image under {root} is named after an id in {list_path}, such as {names[0]!r}.")
    found = _without_rivals(list_path, by_folder)
    return [found.get(name, path) for name, path in zip(names, beside, strict=True)]


def _without_rivals(list_path: Path, by_folder: dict[str, dict[str, str]]) -> dict[str, str]:
    """`train/1.png` and `test/1.png` are told apart by the list's own name."""
    split = split_of_file(list_path)
    own = {folder: found for folder, found in by_folder.items() if split is not None and split in _splits_of(folder)}
    for folders in filter(None, (own, by_folder)):
        merged = {name: path for found in folders.values() for name, path in found.items()}
        pairs = ((path, merged[name]) for found in folders.values() for name, path in found.items())
        if not all(path == kept or filecmp.cmp(path, kept, shallow=False) for path, kept in pairs):
            raise DataError(
                f"The images in {list_path} could be those in {listed(list(folders), 4)}: put the folder in its paths."
            )
        return merged
    return {}


def _splits_of(folder: str) -> set[int | None]:
    return {found[0] if (found := split_within(part)) else split_named(part) for part in folder.split("/")}
