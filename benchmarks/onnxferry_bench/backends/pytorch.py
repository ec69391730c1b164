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

    def channels_last(batch: Pixels) -> Floats:
        return np.ascontiguousarray(preprocessing.normalise(batch).transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)

    run = _compiled(pickle.loads(pickled_module).to(device), threads, device)
    return Runner(run, channels_last, compiles_each_size=True)


def open_half(pickled_module: bytes, preprocessing: Preprocessing, threads: int, device: str) -> Runner:
    """Compiled for a GPU in fp16. It uploads pixels, as ours does, and normalises them there."""
    import torch

    module = pickle.loads(pickled_module).to(device).half()
    mean, std = (torch.tensor(each, device=device) for each in (preprocessing.mean, preprocessing.std))

    def from_pixels(pixels: torch.Tensor) -> Any:
        return module(((pixels / 255 - mean) / std).half().permute(0, 3, 1, 2)).float()

    return Runner(_compiled(from_pixels, threads, device), compiles_each_size=True)


def _compiled(module: Any, threads: int, device: str) -> Any:
    import torch._inductor.config

    torch.set_num_threads(threads)
    torch._inductor.config.freezing = True  # Dynamo reads it too, so it cannot be one of the options.
    mode = "reduce-overhead" if device.startswith("cuda") else None
    return _on_arrays(torch.compile(module, dynamic=False, mode=mode), device)


def _on_arrays(module: Any, device: str) -> Any:
    import torch

    def run(batch: Floats) -> Any:
        with torch.inference_mode():
            return module(torch.from_numpy(batch).to(device)).cpu().numpy()

    return run
