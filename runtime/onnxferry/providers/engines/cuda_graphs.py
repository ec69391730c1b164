"""The engine that replays CUDA graphs, with inputs staged in pinned memory."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from onnxferry.arrays import Tensors
from onnxferry.providers.base import Candidate
from onnxferry.providers.engines.fixed_batch import DEVICE_LOCK, joined, pieces
from onnxferry.providers.engines.pinned_memory import pinned_array
from onnxferry.providers.engines.sessions import ProviderList, open_on_device
from onnxferry.system.ort import onnxruntime

_RUNS_BEFORE_REPLAY = 3


class _Graph:
    """One captured graph. Replay needs its device buffers to stay where they are."""

    def __init__(self, session: Any, candidate: Candidate, size: int) -> None:
        ort, signature = onnxruntime(), candidate.file.signature
        on_gpu = ("cuda", int(candidate.device.options.get("device_id", 0)))
        self._inputs, self._outputs = (
            [
                ort.OrtValue.ortvalue_from_shape_and_type([size, *each.shape[1:]], each.dtype.type, *on_gpu)
                for each in tensors
            ]
            for tensors in candidate.file.probes()
        )
        self._session, self._binding = session, session.io_binding()
        for name, value in zip(signature.inputs, self._inputs, strict=True):
            self._binding.bind_ortvalue_input(name, value)
        for name, value in zip(signature.outputs, self._outputs, strict=True):
            self._binding.bind_ortvalue_output(name, value)
        self._options = ort.RunOptions()
        self._options.add_run_config_entry("gpu_graph_id", str(size))

    def run(self, staged: Tensors) -> Tensors:
        for value, tensor in zip(self._inputs, staged, strict=True):
            value.update_inplace(tensor)
        self._session.run_with_iobinding(self._binding, self._options)
        return [value.numpy() for value in self._outputs]


class CudaGraphEngine:
    """Copies the next piece of a batch to pinned memory while the GPU works on this one."""

    def __init__(
        self, candidate: Candidate, providers: ProviderList, sizes: tuple[int, ...], record_placement: bool
    ) -> None:
        self.batch_sizes = sizes
        self._owner = threading.current_thread()
        self._for_other_threads = ThreadPoolExecutor(1, "onnxferry-cuda")
        self._copier = ThreadPoolExecutor(1, "onnxferry-copy")
        with DEVICE_LOCK:
            session = open_on_device(candidate, providers, {}, record_placement)
            self._stages = [
                pinned_array((2, sizes[-1], *each.shape[1:]), each.dtype) for each in candidate.file.probes()[0]
            ]
            self._graphs = {size: _Graph(session, candidate, size) for size in sizes}
            self._capture()
            self._for_other_threads.submit(self._capture).result()
        self.sessions = [session]

    def run(self, inputs: Tensors) -> Tensors:
        # ONNX Runtime captures its graphs anew for each thread that calls, so only two ever do.
        if threading.current_thread() is self._owner:
            return self._run(inputs)
        return self._for_other_threads.submit(self._run, inputs).result()

    run_alone = run

    def _capture(self) -> None:
        for size, graph in self._graphs.items():
            for _ in range(_RUNS_BEFORE_REPLAY):
                graph.run([stage[0, :size] for stage in self._stages])

    def _run(self, inputs: Tensors) -> Tensors:
        plan = list(pieces(len(inputs[0]), self.batch_sizes))

        def stage(step: int) -> Tensors:
            start, size = plan[step]
            staged = [buffers[step % 2, :size] for buffers in self._stages]
            for buffer, tensor in zip(staged, inputs, strict=True):
                rows = tensor[start : start + size]
                buffer[: len(rows)] = rows
            return staged

        parts = []
        upcoming: Future[Tensors] | None = None
        with DEVICE_LOCK:
            for step, (_, size) in enumerate(plan):
                staged = upcoming.result() if upcoming else stage(step)
                upcoming = self._copier.submit(stage, step + 1) if step + 1 < len(plan) else None
                parts.append(self._graphs[size].run(staged))
        return joined(parts, len(inputs[0]))
