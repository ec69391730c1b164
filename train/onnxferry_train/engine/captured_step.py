"""The training step as a CUDA graph. A small model otherwise spends most of its time launching kernels."""

from collections import Counter
from typing import Any

import torch

from onnxferry.arrays import Indices
from onnxferry_train.engine.step import Step

_STEPS_BEFORE_CAPTURE = 2  # They make the optimisers' state, and let cuDNN choose its kernels.


class CapturedStep(Step):
    """One graph for each batch size, with and without augmentation. What varies between replays is in tensors."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        device = self.totals.device
        self._stream = torch.cuda.Stream(device)
        self._graphs: dict[tuple[int, bool], torch.cuda.CUDAGraph] = {}
        self._uses: Counter[tuple[int, bool]] = Counter()
        self._rows = torch.empty(self._recipe.batch_size, dtype=torch.long, device=device)
        for optimiser in self._state.optimisers:
            optimiser.param_groups[0].update(lr=torch.zeros((), device=device), capturable=True)

    def __call__(self, rows: Indices, is_augmented: bool, lr_multiplier: float) -> None:
        for optimiser in self._state.optimisers:
            optimiser.param_groups[0]["lr"].fill_(optimiser.defaults["lr"] * lr_multiplier)
        on_device: Any = self._rows[: len(rows)].copy_(torch.from_numpy(rows).pin_memory(), non_blocking=True)
        kind = len(rows), is_augmented
        self._uses[kind] += 1
        if self._uses[kind] <= _STEPS_BEFORE_CAPTURE:
            self._update(on_device, is_augmented)
            return
        if kind not in self._graphs:
            self._graphs[kind] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graphs[kind], stream=self._stream):
                self._update(on_device, is_augmented)
        self._graphs[kind].replay()
