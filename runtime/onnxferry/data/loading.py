"""Work out what kind of data set a name or path is, and load it."""

from collections.abc import Callable
from dataclasses import replace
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


def _read_zip(path: Path, progress: Progress) -> Dataset:
    inner = unzipped(path, progress)
    if is_zip(inner):
        raise DataError(f"{path} holds another zip: unpack the outer one yourself.")
    data = _read(inner, progress)
    return replace(data, name=data.named_set or str(path), layout=f"a zip with {data.layout}")


READERS = (
    Reader(is_zip, _read_zip),
    Reader(lambda path: bool(find_idx_files(path)), read_idx_folder),
    Reader(lambda path: bool(parquet_files(path)), read_parquet),
    Reader(holds_pixels, read_pixel_csv),
    Reader(has_lists, read_lists),
    Reader(Path.is_dir, read_folder),
    Reader(Path.exists, read_csv),
)
"""The first that matches a path reads it. To add a kind of data set, write its file in `readers`, and list it here."""


def load_data(source: StrPath | Dataset, data_dir: StrPath | None = None, progress: Progress = silent) -> Dataset:
    """Load a named set, or any folder or file that one of `READERS` takes."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str) and source.lower() in NAMED_SETS:
        data = load_named(source.lower(), Path(data_dir) if data_dir else None, progress)
    else:
        data = _read(Path(source), progress)
    notices.info("%s", data.summary)
    return data


def _read(path: Path, progress: Progress) -> Dataset:
    try:
        for reader in READERS:
            if reader.matches(path):
                return reader.read(path, progress)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {first_line(error)}.") from error
    raise DataError(f"{path} is not a folder, a file or a named set ({', '.join(NAMED_SETS)}).")
