"""Options and a score for quick training runs."""

import torch

from onnxferry.data.store import PixelStore
from onnxferry_train import TrainingOptions
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.loop import score

QUICK = TrainingOptions(recipe="fast", epochs=3, augment="shift,erase", device="cpu")


def accuracy(checkpoint, samples):
    preprocessing = checkpoint.spec.preprocessing
    return score(
        checkpoint.module,
        checkpoint.spec.task,
        Batches(PixelStore(samples, preprocessing), preprocessing, torch.device("cpu")),
    )[1]
