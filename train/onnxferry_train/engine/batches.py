"""From stored pixels to the tensors that a model takes."""

from collections.abc import Iterator

import numpy as np
import torch

from onnxferry.arrays import Indices
from onnxferry.data.store import PixelStore, batch_rows
from onnxferry.image.preprocessing import Preprocessing


class Batches:
    """One split, kept on the device if it fits in memory and read from its file if not."""

    def __init__(self, store: PixelStore, preprocessing: Preprocessing, device: torch.device) -> None:
        self.targets = torch.from_numpy(store.targets).to(device)
        self._store = store
        self._device = device
        self._resident = None if store.in_memory is None else torch.from_numpy(store.in_memory).to(device)
        self._mean, self._std = (
            torch.tensor(values, device=device).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std)
        )

    def __len__(self) -> int:
        return len(self.targets)

    def images(self, rows: Indices) -> torch.Tensor:
        """Float [N, C, H, W] in 0..1, channels last in memory."""
        if self._resident is None:
            pixels = torch.from_numpy(self._store.take(rows)).to(self._device)
        else:
            pixels = self._resident[rows]
        return pixels.permute(0, 3, 1, 2).float().div_(255)

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        return ((images - self._mean) / self._std).contiguous(memory_format=torch.channels_last)

    def in_order(self, first: int = 0) -> Iterator[torch.Tensor]:
        """Every image from `first` on, normalised and not augmented."""
        # A CPU is fastest while a batch's activations fit its cache.
        size = min(256, max(1, batch_rows(self._store.shape) // (3 if self._device.type == "cpu" else 1)))
        for start in range(first, len(self), size):
            yield self.normalise(self.images(np.arange(start, min(start + size, len(self)))))
