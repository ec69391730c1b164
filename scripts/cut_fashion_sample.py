"""Cut the embedded `fashion-sample` from Fashion-MNIST: the first 600 and 100 images of each class.

    python scripts/cut_fashion_sample.py FOLDER

FOLDER holds the four IDX files, as Debian's dataset-fashion-mnist package does. The script prints the
hashes that belong in `onnxferry.data.readers.named`.
"""

import gzip
import hashlib
import sys
from pathlib import Path

import numpy as np

from onnxferry.data.readers.idx import PARTS, file_name, find_idx_files, read_idx
from onnxferry.data.readers.named import SAMPLE_FOLDER, recognise

PER_CLASS = {"train": 600, "t10k": 100}


def main(folder: Path) -> None:
    files = {part: read_idx(path, part) for part, path in find_idx_files(folder).items()}
    if len(files) != len(PARTS) or recognise(files) != "fashion-mnist":
        sys.exit(f"{folder} does not hold Fashion-MNIST's four files.")
    for part in PARTS:
        prefix = part.split("-")[0]
        targets = files[f"{prefix}-labels"].array
        rows = np.sort([np.flatnonzero(targets == target)[: PER_CLASS[prefix]] for target in range(10)], None)
        array = files[part].array[rows]
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (SAMPLE_FOLDER / file_name(part)).write_bytes(gzip.compress(content, mtime=0))
        print(hashlib.sha256(content).hexdigest())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
