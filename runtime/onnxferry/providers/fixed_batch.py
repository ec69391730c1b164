"""The engine for accelerators that compile a model for one input shape."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from onnxferry.arrays import Floats, Pixels
from onnxferry.errors import ProviderError
from onnxferry.providers.base import Candidate, Engine
from onnxferry.providers.sessions import ProviderList, compile_cache, open_on_device

DEVICE_LOCK = threading.Lock()
"""DirectML and WebGPU crash when two runs overlap, even in different sessions."""

_PIXELS_PER_BATCH = 16 * 224 * 224


def plain_providers(candidate: Candidate) -> ProviderList:
    return [(candidate.device.ort_name, dict(candidate.device.options))]


def opener(
    providers: Callable[[Candidate], ProviderList] = plain_providers,
    options: Mapping[str, str] = {},
    cache_options: Mapping[str, str] = {},
) -> Callable[[Candidate, bool], Engine]:
    """Make a provider row's `open`. `cache_options` names each provider's option for a cache folder."""

    def open_engine(candidate: Candidate, record_placement: bool) -> Engine:
        listed = providers(candidate)
        name, settings = listed[0]
        settings.update(options)
        if name in cache_options:
            settings[cache_options[name]] = str(compile_cache(candidate))
        large = min(256, _PIXELS_PER_BATCH // math.prod(candidate.file.info.preprocessing.size))
        return FixedBatchEngine(candidate, listed, (1, large) if large > 1 else (1,), record_placement)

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


def require_finite(logits: Floats) -> Floats:
    if not np.isfinite(logits).all():
        raise ProviderError("it returned NaN or infinity")
    return logits


class FixedBatchEngine:
    """One session for each of a few batch sizes."""

    def __init__(
        self, candidate: Candidate, providers: ProviderList, sizes: tuple[int, ...], record_placement: bool
    ) -> None:
        info = candidate.file.info
        self._prepare = info.preprocessing.normalise if info.input == "float32 NCHW" else np.asarray
        open_sized = partial(
            open_on_device, candidate.device, candidate.file.content, providers, record_placement=record_placement
        )
        with DEVICE_LOCK:
            self._by_size = {size: open_sized(size) for size in sizes}
        self.sessions = list(self._by_size.values())
        self.batch_sizes = sizes

    def run(self, batch: Pixels) -> Floats:
        parts = []
        for start, size in pieces(len(batch), self.batch_sizes):
            rows = batch[start : start + size]
            padded = rows if len(rows) == size else np.resize(rows, (size, *rows.shape[1:]))
            feed = {"image": self._prepare(padded)}
            with DEVICE_LOCK:
                parts.append(self._by_size[size].run(["logits"], feed)[0][: len(rows)])
        return require_finite(np.concatenate(parts))

    run_alone = run
