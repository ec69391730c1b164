"""Decoded pixels for many passes: in memory while they are few, in a temporary file beyond that."""

import math
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from onnxferry.arrays import Indices, Pixels
from onnxferry.data.dataset import Samples
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import cache_folder, writing_to

MAX_MEMORY_BYTES = 128 * 2**20
_BATCH_BYTES = 8 * 2**20


def batch_rows(shape: tuple[int, ...]) -> int:
    """How many images of `shape` make a batch that is quick to run and small beside the process."""
    return min(512, max(1, _BATCH_BYTES // (2 * math.prod(shape))))


class PixelStore:
    def __init__(self, samples: Samples, preprocessing: Preprocessing, progress: Progress = silent) -> None:
        self.targets = samples.targets
        self.shape = preprocessing.shape
        self._row_bytes = math.prod(self.shape)
        self.in_memory: Pixels | None = None
        batches = self._reported(samples, preprocessing, progress)
        if len(samples) * self._row_bytes <= max(MAX_MEMORY_BYTES, samples.images.nbytes):
            self.in_memory = np.empty((len(samples), *self.shape), np.uint8)
            for start, batch in batches:
                self.in_memory[start : start + len(batch)] = batch
            return
        # Not the system's temporary folder, which is often held in memory.
        with writing_to(cache_folder()):
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115 (closed with the store)
            weakref.finalize(self, self._file.close)
            for _, batch in batches:
                self._file.write(batch.data)
            self._file.flush()

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Indices) -> Pixels:
        if self.in_memory is not None:
            return self.in_memory[rows]
        batch = np.empty((len(rows), *self.shape), np.uint8)
        for image, row in zip(batch, rows.tolist(), strict=True):
            self._file.seek(row * self._row_bytes)
            self._file.readinto(image.data)
        return batch

    def batches(self, size: int | None = None) -> Iterator[Pixels]:
        size = size or batch_rows(self.shape)
        return (self.take(np.arange(start, min(start + size, len(self)))) for start in range(0, len(self), size))

    def _reported(
        self, samples: Samples, preprocessing: Preprocessing, progress: Progress
    ) -> Iterator[tuple[int, Pixels]]:
        done = 0
        for batch in samples.batches(preprocessing, batch_rows(self.shape)):
            yield done, batch
            done += len(batch)
            progress("Reading images", done, len(samples))
