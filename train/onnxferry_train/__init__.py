"""Train image classifiers, and keep their weights with all that is needed to use them."""

import logging

from onnxferry.errors import needs_extra

with needs_extra("train", "Training"):
    from onnxferry_train.checkpoint import Checkpoint, load_checkpoint
    from onnxferry_train.run import TrainingOptions, train

__all__ = ["Checkpoint", "TrainingOptions", "load_checkpoint", "train"]

logging.getLogger(__name__).addHandler(logging.NullHandler())
