"""What every step of one training run shares."""

from dataclasses import dataclass

import torch
from torch import nn

from onnxferry.data import Dataset, Samples
from onnxferry.data.store import PixelStore
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.system.progress import Progress
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.distributed import DistributedContext


@dataclass(frozen=True)
class TrainingJob:
    data: Dataset
    seed: int
    context: DistributedContext
    progress: Progress

    def batches(self, samples: Samples, preprocessing: Preprocessing) -> Batches:
        return Batches(PixelStore(samples, preprocessing, self.progress), preprocessing, self.context.device)

    def on_device(self, module: nn.Module) -> nn.Module:
        module.to(self.context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return module


def on_cpu(module: nn.Module) -> nn.Module:
    """As a checkpoint holds it."""
    module.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return module.requires_grad_().eval()
