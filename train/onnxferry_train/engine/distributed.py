"""The processes that share one training run under `torchrun`. Without it, a context of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import distributed, nn

from onnxferry.arrays import Indices
from onnxferry_train.engine.devices import find_device

_LEAST_ROWS = 2  # Batch norm cannot train on one.


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main_rank(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, [self.device] if self.device.type == "cuda" else None)

    def share(self, rows: Indices) -> Indices:
        """This process's part of a batch."""
        if len(rows) < _LEAST_ROWS * self.size:
            rows = np.resize(rows, _LEAST_ROWS * self.size)
        return np.ascontiguousarray(rows[self.rank :: self.size])

    def total(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def agreed(self, decision: bool) -> bool:
        """The main rank's decision. Devices round differently, and ranks that parted ways would hang."""
        return bool(self.total(torch.tensor(int(decision and self.is_main_rank), device=self.device)))

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Take the leader's batch norm statistics, so that all score alike and stop together."""
        if self.size > 1:
            for buffer in module.buffers():
                distributed.broadcast(buffer, 0)

    @contextmanager
    def main_rank_first(self) -> Iterator[None]:
        """Let the leader run the block first, so that it alone downloads."""
        if not self.is_main_rank:
            distributed.barrier()
        yield
        if self.is_main_rank and self.size > 1:
            distributed.barrier()


@contextmanager
def distributed_context(device_name: str) -> Iterator[DistributedContext]:
    device = find_device(device_name, int(os.environ.get("LOCAL_RANK", 0)))
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def is_secondary_rank() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK") != "0"
