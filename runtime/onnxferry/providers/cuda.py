"""NVIDIA GPUs: CUDA graphs over a few batch sizes, and TensorRT's options."""

import io
import math
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np

from onnxferry.arrays import Floats, Pixels
from onnxferry.ort import onnxruntime
from onnxferry.providers.base import Candidate, Engine
from onnxferry.providers.fixed_batch import DEVICE_LOCK, FixedBatchEngine, pieces, require_finite
from onnxferry.providers.pinned_memory import pinned_array
from onnxferry.providers.sessions import ProviderList, compile_cache, open_on_device

GRAPHS = "CUDA graphs"
PLAIN = "no graphs"  # Graphs need every node on the GPU, which some models do not allow.

_PIXELS_PER_BATCH = 64 * 224 * 224
_RUNS_BEFORE_REPLAY = 3


@cache
def _load_libraries() -> None:
    """Without torch in the process, nothing else loads CUDA from NVIDIA's Python packages."""
    with redirect_stdout(io.StringIO()):
        onnxruntime().preload_dlls()


def _cuda_providers(candidate: Candidate) -> ProviderList:
    _load_libraries()
    options = {"use_tf32": "0"}  # TF32 would round an fp32 file to a precision that no gate has seen.
    if candidate.file.info.kind == "fp16":
        options["prefer_nhwc"] = "1"
    if candidate.mode == GRAPHS:
        options["enable_cuda_graph"] = "1"
    return [("CUDAExecutionProvider", {**candidate.device.options, **options})]


def tensorrt_providers(candidate: Candidate) -> ProviderList:
    device = candidate.device
    if device.ort_name != "TensorrtExecutionProvider":  # TensorRT RTX shares none of these options.
        return [(device.ort_name, dict(device.options))]
    options = {
        "trt_fp16_enable": str(candidate.file.info.kind == "fp16"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(compile_cache(candidate)),
    }
    return [(device.ort_name, {**device.options, **options}), *_cuda_providers(candidate)]


def open_engine(candidate: Candidate, record_placement: bool) -> Engine:
    largest = min(4096, max(1, _PIXELS_PER_BATCH // math.prod(candidate.file.info.preprocessing.size)))
    if candidate.mode == PLAIN:
        sizes = tuple(sorted({1, largest}))
        return FixedBatchEngine(candidate, _cuda_providers(candidate), sizes, record_placement)
    sizes = tuple(sorted({max(1, largest // 4**step) for step in range(4)} | {1}))
    return GraphEngine(candidate, sizes, record_placement)


class _Graph:
    """One captured graph. Replay needs its device buffers to stay where they are."""

    def __init__(self, session: Any, candidate: Candidate, size: int) -> None:
        ort, info = onnxruntime(), candidate.file.info
        on_gpu = ("cuda", int(candidate.device.options.get("device_id", 0)))
        self._session = session
        self._image = ort.OrtValue.ortvalue_from_shape_and_type([size, *info.preprocessing.shape], np.uint8, *on_gpu)
        self._logits = ort.OrtValue.ortvalue_from_shape_and_type([size, len(info.labels)], np.float32, *on_gpu)
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input("image", self._image)
        self._binding.bind_ortvalue_output("logits", self._logits)
        self._options = ort.RunOptions()
        self._options.add_run_config_entry("gpu_graph_id", str(size))

    def run(self, staged: Pixels) -> Floats:
        self._image.update_inplace(staged)
        self._session.run_with_iobinding(self._binding, self._options)
        logits: Floats = self._logits.numpy()
        return logits


class GraphEngine:
    """Replays CUDA graphs, copying the next piece to pinned memory while the GPU works on this one."""

    def __init__(self, candidate: Candidate, sizes: tuple[int, ...], record_placement: bool) -> None:
        self.batch_sizes = sizes
        self._owner = threading.current_thread()
        self._deputy = ThreadPoolExecutor(1, "onnxferry-cuda")
        self._copier = ThreadPoolExecutor(1, "onnxferry-copy")
        with DEVICE_LOCK:
            session = open_on_device(
                candidate.device, candidate.file.content, _cuda_providers(candidate), None, record_placement
            )
            self._stages = pinned_array((2, sizes[-1], *candidate.file.info.preprocessing.shape))
            self._graphs = {size: _Graph(session, candidate, size) for size in sizes}
            for size, graph in self._graphs.items():
                for _ in range(_RUNS_BEFORE_REPLAY):
                    graph.run(self._stages[0, :size])
        self.sessions = [session]

    def run(self, batch: Pixels) -> Floats:
        # ONNX Runtime captures its graphs anew for each thread that calls, so only two ever do.
        if threading.current_thread() is self._owner:
            return self._run(batch)
        return self._deputy.submit(self._run, batch).result()

    run_alone = run

    def _run(self, batch: Pixels) -> Floats:
        plan = list(pieces(len(batch), self.batch_sizes))

        def stage(step: int) -> Pixels:
            start, size = plan[step]
            rows = batch[start : start + size]
            staged: Pixels = self._stages[step % 2, :size]
            staged[: len(rows)] = rows
            return staged

        parts = []
        upcoming: Future[Pixels] | None = None
        with DEVICE_LOCK:
            for step, (_, size) in enumerate(plan):
                staged = upcoming.result() if upcoming else stage(step)
                upcoming = self._copier.submit(stage, step + 1) if step + 1 < len(plan) else None
                parts.append(self._graphs[size].run(staged))
        return require_finite(np.concatenate(parts)[: len(batch)])
