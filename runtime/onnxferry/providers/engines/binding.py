"""The CPU's path for a single row, where every microsecond of overhead shows."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from onnxferry.arrays import Tensors
from onnxferry.model.onnx_file import Signature
from onnxferry.system.ort import onnxruntime

Run: TypeAlias = Callable[[Tensors], Tensors]


def bind(session: Any, signature: Signature, example: Tensors) -> Run:
    """Tie a session to buffers shaped like `example` and its outputs, for one thread at a time."""
    sources = [np.array(tensor, order="C") for tensor in example]
    results = session.run(signature.outputs, signature.feeds(sources))
    binding, from_numpy = session.io_binding(), onnxruntime().OrtValue.ortvalue_from_numpy
    for name, buffer in zip(signature.inputs, sources, strict=True):
        binding.bind_ortvalue_input(name, from_numpy(buffer))
    for name, buffer in zip(signature.outputs, results, strict=True):
        binding.bind_ortvalue_output(name, from_numpy(buffer))
    options = onnxruntime().RunOptions()  # Without any, each call makes its own.
    options.add_run_config_entry("gpu_graph_id", "-1")  # The wrapper looks this up, and a miss costs 45 µs.
    run_bound, source, copy_out = session.run_with_iobinding, sources[0], results[0].copy

    def run(inputs: Tensors) -> Tensors:
        for buffer, tensor in zip(sources, inputs, strict=True):
            buffer[...] = tensor
        run_bound(binding, options)
        return [buffer.copy() for buffer in results]

    def run_without_loops(inputs: Tensors) -> Tensors:
        source[...] = inputs[0]
        run_bound(binding, options)
        return (copy_out(),)

    return run_without_loops if len(sources) == len(results) == 1 else run
