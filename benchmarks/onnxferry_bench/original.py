"""Find the PyTorch model that an export came from."""

import importlib.util
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxferry.errors import OnnxFerryError, install_hint, needs_extra
from onnxferry.model.folder import ExportedModel
from onnxferry.model.runs import CHECKPOINT_NAME, CheckpointHeader

if TYPE_CHECKING:
    from onnxferry_train import Checkpoint

_log = logging.getLogger(__name__)


def checkpoint_beside(model: ExportedModel) -> tuple[Path, None] | tuple[None, str]:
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


def original_module(
    model: ExportedModel, source: str | None, architecture: str | None, weights: Path | None
) -> tuple[Any, str | None]:
    """The module that `source` names, or the one in the model's run, or why there is none."""
    if source is None:
        checkpoint, why_not = checkpoint_beside(model)
        if checkpoint is None:
            return None, why_not
        source = str(checkpoint)
    with needs_extra("train", "--source"):
        from onnxferry_export.sources import load_module
    return load_module(source, architecture, weights, model.info), None


def original_checkpoint(model: ExportedModel) -> "Checkpoint | None":
    """The one that the model came from, if it is at hand."""
    path, _ = checkpoint_beside(model)
    if path is None:
        return None
    from onnxferry_bench.backends.from_pytorch import matching_output_format
    from onnxferry_train import load_checkpoint

    try:
        checkpoint = load_checkpoint(path)
        matching_output_format(checkpoint.module, model.info)
    except OnnxFerryError as error:
        _log.warning("The report leaves out %s. %s", path, error)
        return None
    return checkpoint
