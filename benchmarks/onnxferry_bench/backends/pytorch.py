"""PyTorch as a backend. It imports torch only when opened, so that its load time shows that cost."""

import pickle
from typing import Any

import numpy as np

from onnxferry import Preprocessing
from onnxferry.arrays import Floats, Pixels
from onnxferry_bench.backends.base import Runner


def open_pytorch(pickled_module: bytes, preprocessing: Preprocessing, threads: int, device: str) -> Runner:
    import torch

    torch.set_num_threads(threads)
    return Runner(_on_arrays(pickle.loads(pickled_module).to(device), device), preprocessing.normalise)


def open_compiled(pickled_module: bytes, preprocessing: Preprocessing, threads: int, device: str) -> Runner:
    """With frozen weights, channels last, and a static shape for each batch size."""
    import torch._inductor.config

    def channels_last(batch: Pixels) -> Floats:
        return np.ascontiguousarray(preprocessing.normalise(batch).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)

    torch.set_num_threads(threads)
    torch._inductor.config.freezing = True  # Dynamo reads it too, so it cannot be one of the options.
    mode = "reduce-overhead" if device.startswith("cuda") else None
    compiled = torch.compile(pickle.loads(pickled_module).to(device), dynamic=False, mode=mode)
    return Runner(_on_arrays(compiled, device), channels_last, compiles_each_size=True)


def _on_arrays(module: Any, device: str) -> Any:
    import torch

    def run(batch: Floats) -> Any:
        with torch.inference_mode():
            return module(torch.from_numpy(batch).to(device)).cpu().numpy()

    return run
