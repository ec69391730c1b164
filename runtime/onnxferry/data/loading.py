"""Work out what kind of data set a name or path is, and load it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onnxferry.data.dataset import Dataset
from onnxferry.data.readers.csv_list import read_csv
from onnxferry.data.readers.folders import read_folder
from onnxferry.data.readers.idx import find_idx_files
from onnxferry.data.readers.listed_folder import has_lists, read_lists
from onnxferry.data.readers.named import NAMED_SETS, load_named, read_idx_folder
from onnxferry.data.readers.parquet import parquet_files, read_parquet
from onnxferry.data.readers.pixel_csv import holds_pixels, read_pixel_csv
from onnxferry.data.readers.zip_archive import is_zip, unzipped
from onnxferry.errors import DataError, first_line
from onnxferry.system.progress import Progress, notices, silent
from onnxferry.system.storage import StrPath


class Reader(NamedTuple):
    matches: Callable[[Path], bool]
    read: Callable[[Path, Progress], Dataset]
    read_tags: Callable[[Path, Progress], Dataset] | None = None
    """For a layout that can give an image several labels."""


def _read_zip(path: Path, progress: Progress, multi_label: bool = False) -> Dataset:
    inner = unzipped(path, progress)
    if is_zip(inner):
        raise DataError(f"{path} holds another zip: unpack the outer one yourself.")
    data = _read(inner, progress, multi_label)
    return replace(data, name=data.named_set or str(path), layout=f"a zip with {data.layout}")


READERS = (
    Reader(is_zip, _read_zip, partial(_read_zip, multi_label=True)),
    Reader(lambda path: bool(find_idx_files(path)), read_idx_folder),
    Reader(lambda path: bool(parquet_files(path)), read_parquet),
    Reader(has_lists, read_lists, partial(read_lists, multi_label=True)),
    Reader(holds_pixels, read_pixel_csv),
    Reader(Path.is_dir, read_folder),
    Reader(Path.exists, read_csv, partial(read_csv, multi_label=True)),
)
"""The first that matches a path reads it. To add a kind of data set, write its file in `readers`, and list it here."""


def load_data(
    source: StrPath | Dataset, data_dir: StrPath | None = None, progress: Progress = silent, multi_label: bool = False
) -> Dataset:
    """Load a named set, or any folder or file that one of `READERS` takes."""
    if isinstance(source, Dataset):
        data = source
    elif isinstance(source, str) and source.lower() in NAMED_SETS:
        data = load_named(source.lower(), Path(data_dir) if data_dir else None, progress)
    else:
        data = _read(Path(source), progress, multi_label)
    if data.task.is_multi_label != multi_label:
        if not multi_label:
            raise DataError(f"{data.name} was loaded with several labels to an image, and the model takes one.")
        data = data.as_tags()
    if not isinstance(source, Dataset):
        notices.info("%s", data.summary)
    return data


def _read(path: Path, progress: Progress, multi_label: bool) -> Dataset:
    try:
        for reader in READERS:
            if reader.matches(path):
                return (reader.read_tags if multi_label and reader.read_tags else reader.read)(path, progress)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {first_line(error)}.") from error
    raise DataError(f"{path} is not a folder, a file or a named set ({', '.join(NAMED_SETS)}).")
