"""The backends that need PyTorch."""

from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from onnxferry.arrays import Floats
from onnxferry.errors import ModelError
from onnxferry.model.metadata import ModelInfo
from onnxferry.model.probes import probe_error, probe_images
from onnxferry.model.tasks import task_for
from onnxferry.providers.backends.cuda import CUDA_PROVIDER
from onnxferry.system.ort import onnxruntime
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.backends.pytorch import open_compiled, open_half, open_pytorch
from onnxferry_bench.backends.stock import open_onnxruntime
from onnxferry_export.conversion.capture import ScoreModule, capture
from onnxferry_export.conversion.outputs import SCALES, OutputFormat
from onnxferry_export.verify.parity import TOLERANCE_IF_ROUNDED
from onnxferry_train.engine.devices import available_devices


def pytorch_backends(
    module: nn.Module, info: ModelInfo, threads: int, peers: bool, calibration: Floats | None
) -> tuple[list[Backend], list[str]]:
    """PyTorch on each of its devices, ONNX Runtime on its stock export, any peers, and why one is not there."""
    if peers:
        from onnxferry_bench.backends.peers.rows import peer_backends
    output_format = matching_output_format(module, info)

    def answers(scores: Floats) -> Any:
        return info.task.answers(output_format.logits(scores))

    backends, stock = stock_backends(module, info, threads, compiled=peers)
    others, left_out = peer_backends(stock, info.preprocessing, calibration, threads) if peers else ([], [])
    return [replace(backend, answers=answers, threads=threads) for backend in backends + others], left_out


def stock_backends(module: nn.Module, info: ModelInfo, threads: int, compiled: bool) -> tuple[list[Backend], bytes]:
    """Those that need only PyTorch and ONNX Runtime, and the stock export."""
    scores, preprocessing = _taking_rgb(module, info), info.preprocessing
    pickled, weight_bytes = cloudpickle.dumps(scores), sum(tensor.nbytes for tensor in scores.state_dict().values())
    devices = available_devices()
    gpus = [device for device in devices if device.startswith("cuda")]
    rows = [("PyTorch eager", open_pytorch, "fp32", devices)]
    if compiled:
        rows += [("torch.compile", open_compiled, "fp32", devices), ("torch.compile, fp16", open_half, "fp16", gpus)]
    backends = [
        Backend(name, device, precision, partial(opener, pickled, preprocessing, threads, device), weight_bytes)
        for name, opener, precision, places in rows
        for device in places
    ]
    stock = ir.to_proto(capture(scores, preprocessing.shape, opset=None)).SerializeToString()
    open_stock = partial(open_onnxruntime, stock, preprocessing, threads)
    backends += [
        Backend("ONNX Runtime, stock", device, "fp32", partial(open_stock, device), len(stock))
        for device in ["cpu", *gpus * (CUDA_PROVIDER in onnxruntime().get_available_providers())]
    ]
    return backends, stock


def matching_output_format(module: nn.Module, info: ModelInfo) -> OutputFormat:
    """The format of the module's scores that gives the file's probes. Raises if none does."""
    scores = _taking_rgb(module, info).scores(info.preprocessing.normalise(probe_images(info.preprocessing.shape)))
    multi_label = info.task.is_multi_label
    expected = task_for(multi_label).probabilities(np.array(info.probe_logits, np.float32))
    scales = (*SCALES, max(float(scores[0].sum()), 1e-6)) if scores.shape[1] > 1 else SCALES
    kinds = [("logits", 1.0), ("log-probabilities", 1.0), *(("probabilities", each) for each in scales)]
    output_formats = [OutputFormat(kind, scale, multi_label) for kind, scale in kinds]
    with np.errstate(over="ignore"):
        errors = [
            probe_error(output_format.probabilities(scores), expected, spread=1) for output_format in output_formats
        ]
    # A ratio between two different models would mean nothing.
    if min(errors) > max(TOLERANCE_IF_ROUNDED, 4 * info.variant.probe_tolerance * info.variant.is_lossy):
        raise ModelError("The PyTorch model is not the one that was exported: export it again, or give --source.")
    return output_formats[int(np.argmin(errors))]


class _Bgr(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.flip(1)


def _taking_rgb(module: nn.Module, info: ModelInfo) -> ScoreModule:
    scores = ScoreModule(module)
    return ScoreModule(nn.Sequential(_Bgr(), scores)) if info.origin and info.origin.channel_order == "bgr" else scores
