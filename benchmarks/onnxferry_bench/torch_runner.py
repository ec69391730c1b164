"""PyTorch as a contender. It imports torch only when opened, so that its load time shows that cost."""

import pickle
from typing import Any

from onnxferry import Preprocessing
from onnxferry.arrays import Floats
from onnxferry_bench.contenders import Runner


def open_pytorch(pickled_module: bytes, preprocessing: Preprocessing, threads: int, device: str) -> Runner:
    import torch

    torch.set_num_threads(threads)
    module = pickle.loads(pickled_module).to(device)

    def run(batch: Floats) -> Any:
        with torch.inference_mode():
            return module(torch.from_numpy(batch).to(device)).cpu().numpy()

    return Runner(run, preprocessing.normalise)
