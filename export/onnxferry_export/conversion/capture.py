"""Capture a PyTorch module as an ONNX graph."""

import copy
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from onnxferry.arrays import Floats
from onnxferry.errors import first_line
from onnxferry_export.errors import ExportError, quietly

_NATIVE_OPSET = 18  # The oldest that PyTorch's exporter writes by itself.


class ScoreModule(nn.Module):
    """A private copy of a module, in eval mode on the CPU, that returns its scores as one matrix."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise ExportError(f"Wanted a torch.nn.Module, not {type(module).__name__}.")
        while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(module, "_orig_mod"):
            module = getattr(module, "_orig_mod", None) or module.module  # type: ignore[assignment]
        try:
            self.module = copy.deepcopy(module).to("cpu", torch.float32)
        except (RuntimeError, TypeError) as error:
            raise ExportError(f"The module cannot be copied: {first_line(error)}.") from error
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        scores: Any = self.module(images)
        if isinstance(scores, Mapping) and "logits" in scores:
            scores = scores["logits"]
        scores = getattr(scores, "logits", scores)
        if isinstance(scores, tuple | list) and len(scores) == 1:
            scores = scores[0]
        if not isinstance(scores, torch.Tensor):
            raise ExportError(
                f"The module returns a {type(scores).__name__}; wrap it so that it returns the scores alone."
            )
        if scores.ndim == 2:
            return scores
        if any(size != 1 for size in scores.shape[2:]):
            raise ExportError(f"The module returns the shape {list(scores.shape)}, not [images, classes].")
        return scores.reshape(images.shape[0], -1)

    def scores(self, batch: Floats) -> Floats:
        try:
            with torch.no_grad():
                scores: Floats = self(torch.from_numpy(batch)).numpy()
        except ExportError:
            raise
        except Exception as error:  # The module is the user's code, and can raise anything.
            raise ExportError(
                f"The module fails on a batch of the shape {list(batch.shape)}{_user_line(error)}: "
                f"{first_line(error)}. Check the size and channels."
            ) from error
        return scores


def capture(module: nn.Module, shape: tuple[int, int, int], opset: int | None = _NATIVE_OPSET) -> ir.Model:
    """Trace `module` on float [batch, C, H, W]. With no `opset`, this is PyTorch's stock export."""
    height, width, channels = shape
    # An example batch of one would freeze the batch axis.
    example = torch.from_numpy(np.random.default_rng(0).random((2, channels, height, width), np.float32))
    try:
        with quietly():
            program = torch.onnx.export(
                module,
                (example,),
                dynamic_shapes=({0: "batch"},),
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ExportError(f"PyTorch cannot export this module{_cause(error)}.") from error
    assert program is not None
    return program.model


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if operator := re.search(r"No ONNX function found for <OpOverload\(op='([\w.]+)'", str(error)):
        return f": ONNX has no equivalent of the operator {operator[1]}"
    if "data-dependent" in str(error):
        return f"{_user_line(error)}: its control flow depends on the image's values"
    return f"{_user_line(error)}: {first_line(error)[:200]}"


def _user_line(error: BaseException) -> str:
    """Where the error left code that is neither PyTorch's nor ours."""
    libraries = tuple(str(Path(file).parent) for file in (torch.__file__, ir.__file__, Path(__file__).parent))
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(libraries) and frame.name == "forward":
            return f" at {frame.filename}, line {frame.lineno}" + (f" (`{frame.line}`)" if frame.line else "")
    return ""
