"""Hugging Face's Parquet files, whose rows hold an image's bytes and its class's number."""

import json
import logging
from pathlib import Path
from typing import Any

from onnxferry.data import Dataset
from onnxferry.data.dataset import listed
from onnxferry.data.readers.label_lists import require_single_labels
from onnxferry.data.readers.listing import Listing, listed_dataset
from onnxferry.data.readers.split_names import split_named, split_of_file
from onnxferry.data.readers.unpacked import require_room, unpacked
from onnxferry.errors import DataError, first_line, needs_extra
from onnxferry.model.labels import made_distinct
from onnxferry.system.progress import Progress

_LABEL_TITLES = ("label", "labels", "fine_label", "class", "category", "target")
_ROWS_AT_ONCE = 64

_log = logging.getLogger(__name__)


def parquet_files(path: Path) -> list[Path]:
    """At the top, or where the Hub keeps them. Beside class folders they are something else."""
    if not path.is_dir():
        return [path] * (path.suffix.lower() == ".parquet" and path.exists())
    files = sorted(file for depth in ("", "*/", "*/*/") for file in path.glob(f"{depth}*.parquet"))
    return [file for file in files if _split_of(file) is not None]


def read_parquet(path: Path, progress: Progress) -> Dataset:
    with needs_extra("parquet", "Reading Parquet files"):
        import pyarrow
    files, listing = parquet_files(path), Listing("Parquet files")
    folders = {file.parent.parent if split_named(file.parent.name) is not None else file.parent for file in files}
    if len(folders) > 1:
        raise DataError(
            f"{path} holds several sets, {listed(sorted(each.name for each in folders))}: give one of them."
        )
    for file in files:
        try:
            _add(listing, file, progress)
        except (pyarrow.ArrowException, LookupError, TypeError) as error:
            raise DataError(f"Cannot read {file}: {first_line(error)}.") from error
    if not listing.paths:
        raise DataError(f"{path} holds no labelled images.")
    require_single_labels(str(path), listing.labels, "")
    return listed_dataset(str(path), listing, progress)


def _split_of(file: Path) -> int | None:
    return split_named(file.parent.name) if (split := split_of_file(file)) is None else split


def _add(listing: Listing, path: Path, progress: Progress) -> None:
    from pyarrow import parquet

    table = parquet.ParquetFile(path)
    schema, metadata = table.schema_arrow, table.metadata
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    images = [each.name for each in schema if "binary" in str(each.type)]
    named = [name for name, feature in features.items() if "names" in feature]
    titles = [name for name in _LABEL_TITLES if name in schema.names][:1] or named
    if len(images) != 1 or len(titles) != 1:
        raise DataError(f"{path} has the columns {listed(schema.names)}; it needs one of images and one called label.")
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    require_room(path, size, metadata.num_rows)

    def unpack(folder: Path) -> None:
        (folder / path.stem).mkdir()
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=images)
        for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            progress(f"Unpacking {path.name}", row, metadata.num_rows)
            (folder / _name(path, row)).write_bytes((cell["bytes"] if isinstance(cell, dict) else cell) or b"")

    folder, names = unpacked(path, unpack), made_distinct(features.get(titles[0], {}).get("names", ()))
    cells: list[Any] = table.read(titles)[0].to_pylist()
    if any(isinstance(cell, list) for cell in cells):
        raise DataError(f"The labels in {path} are lists of classes, and a classifier learns one to an image.")
    labelled = [(row, cell) for row, cell in enumerate(cells) if cell not in (None, -1, "")]
    if len(labelled) < len(cells):
        _log.warning("Left out %d image(s) in %s that have no label.", len(cells) - len(labelled), path)
    for row, cell in labelled:
        listing.add(str(folder / _name(path, row)), names[cell] if names else str(cell), _split_of(path))


def _name(path: Path, row: int) -> Path:
    return Path(path.stem, f"row {row}")
