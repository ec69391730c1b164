"""Work out what kind of data set a name or path is, and load it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onnxferry.data.dataset import Dataset
from onnxferry.data.readers.csv_list import read_csv
from onnxferry.data.readers.folders import read_folder
from onnxferry.data.readers.idx import find_idx_files
from onnxferry.data.readers.named import NAMED_SETS, load_named, read_idx_folder
from onnxferry.errors import DataError, first_line
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath


class Reader(NamedTuple):
    matches: Callable[[Path], bool]
    read: Callable[[Path, Progress], Dataset]


READERS = (
    Reader(lambda path: bool(find_idx_files(path)), read_idx_folder),
    Reader(Path.is_dir, read_folder),
    Reader(Path.exists, read_csv),
)
"""The first that matches a path reads it. To add a kind of data set, write its file in `readers`, and list it here."""


def load_data(source: StrPath | Dataset, data_dir: StrPath | None = None, progress: Progress = silent) -> Dataset:
    """Load a named set, a folder of IDX files, an image folder or a CSV list."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str) and source.lower() in NAMED_SETS:
        return load_named(source.lower(), Path(data_dir) if data_dir else None, progress)
    path = Path(source)
    try:
        for reader in READERS:
            if reader.matches(path):
                return reader.read(path, progress)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {first_line(error)}.") from error
    raise DataError(f"{path} is not a folder, a CSV file or a named set ({', '.join(NAMED_SETS)}).")
