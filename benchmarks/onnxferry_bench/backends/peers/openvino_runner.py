"""OpenVINO as a backend, with a static shape for each batch size and no copy of the input."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from onnxferry import Preprocessing
from onnxferry.arrays import Floats
from onnxferry.providers.engines.cpu import chunk_size
from onnxferry_bench.backends.base import Runner


def open_openvino(graph: bytes, weights: bytes, preprocessing: Preprocessing, threads: int, mode: str) -> Runner:
    """In `throughput` mode, a batch goes in pieces to a queue of requests, one for each stream."""
    import openvino

    core, (height, width, channels) = openvino.Core(), preprocessing.shape

    def compiled(size: int) -> Any:
        model = core.read_model(graph, weights)
        model.reshape([size, channels, height, width])
        return core.compile_model(model, "CPU", {"PERFORMANCE_HINT": mode.upper(), "INFERENCE_NUM_THREADS": threads})

    def whole(size: int) -> Callable[[Floats], Any]:
        request = compiled(size).create_infer_request()
        output = request.get_output_tensor().data

        def run(batch: Floats) -> Any:
            request.set_input_tensor(openvino.Tensor(batch, shared_memory=True))
            request.infer(share_outputs=True)
            return output.copy()

        return run

    def in_pieces(size: int) -> Callable[[Floats], Any]:
        most = min(4 * chunk_size(height * width) if height * width < 64**2 else 1, max(1, size // threads))
        piece = next(count for count in range(most, 0, -1) if size % count == 0)
        model = compiled(piece)
        queue, scores = openvino.AsyncInferQueue(model), np.empty((size, model.output().shape[1]), np.float32)

        def collect(request: Any, start: int) -> None:
            scores[start : start + piece] = request.get_output_tensor().data

        def run(batch: Floats) -> Any:
            for start in range(0, size, piece):
                queue.start_async(batch[start : start + piece], start, share_inputs=True)
            queue.wait_all()
            return scores.copy()

        queue.set_callback(collect)
        return run

    for_size = cache(whole if mode == "latency" else in_pieces)
    return Runner(lambda batch: for_size(len(batch))(batch), preprocessing.normalise, compiles_each_size=True)
