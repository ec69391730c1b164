"""Work out what kind of data set a name or path is, and load it."""

from pathlib import Path

from onnxferry.data.csv_list import list_csv
from onnxferry.data.dataset import Dataset
from onnxferry.data.folders import list_folder
from onnxferry.data.idx import find_idx_files, idx_dataset, read_idx
from onnxferry.data.listing import listed_dataset
from onnxferry.data.named import NAMED_SETS, load_named, recognise
from onnxferry.errors import DataError, first_line
from onnxferry.progress import Progress, silent
from onnxferry.storage import StrPath


def load_data(source: StrPath | Dataset, data_dir: StrPath | None = None, progress: Progress = silent) -> Dataset:
    """Load a named set, a folder of IDX files, an image folder or a CSV list."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str) and source.lower() in NAMED_SETS:
        return load_named(source.lower(), Path(data_dir) if data_dir else None, progress)
    path = Path(source)
    if not path.exists():
        raise DataError(f"{path} is not a folder, a CSV file or a named set ({', '.join(NAMED_SETS)}).")
    try:
        files = {part: read_idx(found, part) for part, found in find_idx_files(path).items()}
        if not files:
            return listed_dataset(str(path), list_folder(path) if path.is_dir() else list_csv(path), progress)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {first_line(error)}.") from error
    name = recognise(files)
    return idx_dataset(name or str(path), files, NAMED_SETS[name].labels if name else None)
