"""The engine for accelerators that compile a model for one input shape."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxferry.arrays import Tensors, with_rows
from onnxferry.errors import ProviderError, SettingError
from onnxferry.providers.base import Candidate, Engine
from onnxferry.providers.engines.sessions import Configure, ProvidersFor, open_on_device, plain_providers
from onnxferry.system.parallel import fork_safe_lock

DEVICE_LOCK = fork_safe_lock()
"""DirectML and WebGPU crash when two runs overlap, even in different sessions."""

_SIZE_OF_A_BATCH = 16 * 224 * 224


def opener(
    providers: ProvidersFor = plain_providers, configure: Configure | None = None, fixes_shapes: bool = False
) -> Callable[[Candidate, bool], Engine]:
    """Make a provider row's `open`."""

    def open_engine(candidate: Candidate, record_placement: bool) -> Engine:
        large = min(256, _SIZE_OF_A_BATCH // candidate.file.signature.row_size)
        sizes = (1, large) if large > 1 else (1,)
        return FixedBatchEngine(candidate, providers, sizes, record_placement, configure, fixes_shapes)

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
        providers: ProvidersFor,
        sizes: tuple[int, ...],
        record_placement: bool,
        configure: Configure | None = None,
        fixes_shapes: bool = False,
    ) -> None:
        self._file, self._signature = candidate.file, candidate.file.signature
        self.batch_sizes = sizes if self._signature.batch_axis else (1,)
        axis, fixed = self._signature.batch_axis, candidate.file.free_dimensions() if fixes_shapes else {}
        dimensions: dict[int | None, dict[str, int]] = {size: {axis: size} for size in sizes} if axis else {None: fixed}
        self._shapes = [np.shape(tensor) for tensor in candidate.file.probes()[0]] if fixes_shapes else None
        self._device_name = candidate.device.name
        with DEVICE_LOCK:
            self._by_size = {
                size: open_on_device(candidate, providers(candidate, size), each, record_placement, configure)
                for size, each in dimensions.items()
            }
        self.sessions = list(self._by_size.values())

    def run(self, inputs: Tensors) -> Tensors:
        if self._signature.batch_axis is None:
            self._require_compiled_shapes(inputs)
            outputs = self._run_piece(None, inputs)
            return require_finite(outputs) if self._signature.is_finite else outputs
        parts = [
            self._run_piece(size, [with_rows(tensor[start : start + size], size) for tensor in inputs])
            for start, size in pieces(len(inputs[0]), self.batch_sizes)
        ]
        return joined(parts, len(inputs[0]))

    run_alone = run

    def _require_compiled_shapes(self, inputs: Tensors) -> None:
        for name, tensor, shape in zip(self._signature.inputs, inputs, self._shapes or (), strict=False):
            if np.shape(tensor) != shape:
                raise SettingError(
                    f"{self._device_name} takes only the example's shapes, so the input {name!r} must be "
                    f"{list(shape)}, not {list(np.shape(tensor))}: pad it, or name another provider."
                )

    def _run_piece(self, size: int | None, inputs: Tensors) -> Tensors:
        feeds = self._signature.feeds(self._file.prepare(inputs))
        with DEVICE_LOCK:
            outputs: Tensors = self._by_size[size].run(self._signature.outputs, feeds)
        return outputs
