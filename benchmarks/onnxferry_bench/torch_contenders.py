"""The contenders that need PyTorch."""

from dataclasses import replace
from functools import partial

import cloudpickle
import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from onnxferry.arrays import Floats, softmax
from onnxferry.errors import ModelError
from onnxferry.metadata import ModelInfo
from onnxferry.probes import TOLERANCES, probe_error, probe_images
from onnxferry_bench.contenders import Contender, open_onnxruntime
from onnxferry_bench.torch_runner import open_compiled, open_pytorch
from onnxferry_export.capture import Scores, capture
from onnxferry_export.outputs import SCALES, Reading
from onnxferry_export.parity import TOLERANCE_IF_ROUNDED
from onnxferry_train.devices import available_devices


def torch_contenders(
    module: nn.Module, info: ModelInfo, threads: int, peers: bool, calibration: Floats | None
) -> tuple[list[Contender], list[str]]:
    """PyTorch on each of its devices, ONNX Runtime on its stock export, any peers, and why one is not there."""
    if peers:
        from onnxferry_bench.peers.contenders import peer_contenders
    boundary = matching_reading(module, info).boundary
    scores, preprocessing = _taking_rgb(module, info), info.preprocessing
    pickled, weight_bytes = cloudpickle.dumps(scores), sum(tensor.nbytes for tensor in scores.state_dict().values())
    openers = {"PyTorch eager": open_pytorch} | ({"torch.compile": open_compiled} if peers else {})
    contenders = [
        Contender(name, device, "fp32", partial(opener, pickled, preprocessing, threads, device), weight_bytes)
        for name, opener in openers.items()
        for device in available_devices()
    ]
    stock = ir.to_proto(capture(scores, preprocessing.shape, opset=None)).SerializeToString()
    open_stock = partial(open_onnxruntime, stock, preprocessing, threads)
    contenders.append(Contender("ONNX Runtime, stock", "cpu", "fp32", open_stock, len(stock)))
    others, left_out = peer_contenders(stock, preprocessing, calibration, threads) if peers else ([], [])
    return [replace(contender, boundary=boundary) for contender in contenders + others], left_out


def matching_reading(module: nn.Module, info: ModelInfo) -> Reading:
    """The reading of the module's scores that gives the file's probes. Raises if none does."""
    scores = _taking_rgb(module, info).scores(info.preprocessing.normalise(probe_images(info.preprocessing.shape)))
    expected = softmax(np.array(info.probe_logits, np.float32))
    scales = (*SCALES, max(float(scores[0].sum()), 1e-6)) if scores.shape[1] > 1 else SCALES
    readings = [Reading("logits"), Reading("log-probabilities"), *(Reading("probabilities", each) for each in scales)]
    with np.errstate(over="ignore"):
        errors = [probe_error(reading.probabilities(scores), expected, spread=1) for reading in readings]
    # A ratio between two different models would mean nothing.
    if min(errors) > max(TOLERANCE_IF_ROUNDED, 4 * TOLERANCES[info.kind] * (info.kind != "fp32")):
        raise ModelError("The PyTorch model is not the one that was exported: export it again, or give --source.")
    return readings[int(np.argmin(errors))]


class _Bgr(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.flip(1)


def _taking_rgb(module: nn.Module, info: ModelInfo) -> Scores:
    scores = Scores(module)
    return Scores(nn.Sequential(_Bgr(), scores)) if info.origin and info.origin.channel_order == "bgr" else scores
