"""The engine for accelerators that compile a model for one input shape."""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxferry.arrays import Tensors, with_rows
from onnxferry.errors import ProviderError
from onnxferry.providers.base import Candidate, Engine
from onnxferry.providers.engines.sessions import Configure, ProviderList, open_on_device, plain_providers

DEVICE_LOCK = threading.Lock()
"""DirectML and WebGPU crash when two runs overlap, even in different sessions."""

_SIZE_OF_A_BATCH = 16 * 224 * 224


def opener(
    providers: Callable[[Candidate], ProviderList] = plain_providers, configure: Configure | None = None
) -> Callable[[Candidate, bool], Engine]:
    """Make a provider row's `open`."""

    def open_engine(candidate: Candidate, record_placement: bool) -> Engine:
        large = min(256, _SIZE_OF_A_BATCH // candidate.file.signature.row_size)
        sizes = (1, large) if large > 1 else (1,)
        return FixedBatchEngine(candidate, providers(candidate), sizes, record_placement, configure)

    return open_engine


def pieces(count: int, sizes: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Cover `count` rows with (start, size) pieces of the ascending `sizes`. The last may overhang."""
    start = 0
    while start < count:
        left = count - start
        below = max(size for size in sizes if size <= left)
        above = next((size for size in sizes if size >= left), None)
        # One padded call beats many small ones.
        size = above if above and (above <= 2 * left or left > 3 * below) else below
        yield start, size
        start += size


def joined(parts: Sequence[Tensors], rows: int) -> Tensors:
    """The outputs of a batch's pieces as one, without the padding."""
    return require_finite([np.concatenate(pieces)[:rows] for pieces in zip(*parts, strict=True)])


def require_finite(outputs: Tensors) -> Tensors:
    if not all(np.isfinite(tensor).all() for tensor in outputs if tensor.dtype.kind == "f"):
        raise ProviderError("it returned NaN or infinity")
    return outputs


class FixedBatchEngine:
    """One session for each of a few batch sizes, or one for a file that must be run as it is."""

    def __init__(
        self,
        candidate: Candidate,
        providers: ProviderList,
        sizes: tuple[int, ...],
        record_placement: bool,
        configure: Configure | None = None,
    ) -> None:
        self._file, self._signature = candidate.file, candidate.file.signature
        self.batch_sizes = sizes if self._signature.batch_axis else (1,)
        with DEVICE_LOCK:
            self._by_size = {
                size: open_on_device(candidate, providers, size, record_placement, configure)
                for size in (sizes if self._signature.batch_axis else [None])
            }
        self.sessions = list(self._by_size.values())

    def run(self, inputs: Tensors) -> Tensors:
        if self._signature.batch_axis is None:
            return require_finite(self._run_piece(None, inputs))
        parts = [
            self._run_piece(size, [with_rows(tensor[start : start + size], size) for tensor in inputs])
            for start, size in pieces(len(inputs[0]), self.batch_sizes)
        ]
        return joined(parts, len(inputs[0]))

    run_alone = run

    def _run_piece(self, size: int | None, inputs: Tensors) -> Tensors:
        feeds = self._signature.feeds(self._file.prepare(inputs))
        with DEVICE_LOCK:
            outputs: Tensors = self._by_size[size].run(self._signature.outputs, feeds)
        return outputs
