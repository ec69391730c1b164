"""Find the PyTorch model that an export came from."""

import importlib.util
from pathlib import Path

from onnxferry.errors import install_hint
from onnxferry.model_files import Model
from onnxferry.runs import CHECKPOINT_NAME, CheckpointHeader


def checkpoint_beside(model: Model) -> tuple[Path, None] | tuple[None, str]:
    """The checkpoint in the run that holds `model`, or why there is none to use."""
    if importlib.util.find_spec("torch") is None or importlib.util.find_spec("onnxscript") is None:
        return None, f"they need the train extra; {install_hint('train')}"
    path = model.folder and model.folder.parent / CHECKPOINT_NAME
    header = path and CheckpointHeader.read(path)
    if not (path and header):
        return None, "there is no checkpoint beside the model; name one with --source"
    if not header.made(model.info):
        return None, "the checkpoint beside the model is not the one that it came from; name that with --source"
    return path, None
