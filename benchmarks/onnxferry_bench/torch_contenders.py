"""The contenders that need PyTorch."""

from functools import partial

import cloudpickle
import numpy as np
import onnx_ir as ir
from torch import nn

from onnxferry.arrays import softmax
from onnxferry.errors import ModelError
from onnxferry.metadata import ModelInfo
from onnxferry.probes import TOLERANCES, probe_error, probe_images
from onnxferry_bench.contenders import Contender, open_onnxruntime
from onnxferry_bench.torch_runner import open_pytorch
from onnxferry_export.capture import Scores, capture
from onnxferry_export.parity import as_logits
from onnxferry_train.devices import available_devices


def torch_contenders(module: nn.Module, info: ModelInfo, threads: int) -> list[Contender]:
    """PyTorch on each of its devices, then ONNX Runtime on PyTorch's stock export."""
    scores, preprocessing = Scores(module), info.preprocessing
    contender = partial(Contender, precision="fp32", boundary=0.5 * gives_probabilities(scores, info))
    weight_bytes = sum(tensor.nbytes for tensor in scores.state_dict().values())
    open_eager = partial(open_pytorch, cloudpickle.dumps(scores), preprocessing, threads)
    eager = [
        contender("PyTorch eager", device, open=partial(open_eager, device), file_bytes=weight_bytes)
        for device in available_devices()
    ]
    stock = ir.to_proto(capture(scores, preprocessing.shape, opset=None)).SerializeToString()
    open_stock = partial(open_onnxruntime, stock, preprocessing, threads)
    return [*eager, contender("ONNX Runtime, stock", "cpu", open=open_stock, file_bytes=len(stock))]


def gives_probabilities(scores: Scores, info: ModelInfo) -> bool:
    """Which reading of the module's scores gives the file's probes. Raises if neither does."""
    found = scores.scores(info.preprocessing.normalise(probe_images(info.preprocessing.shape)))
    expected = softmax(np.array(info.probe_logits, np.float32))
    errors = [probe_error(softmax(as_logits(found, squashed)), expected, spread=1) for squashed in (False, True)]
    # A ratio between two different models would mean nothing.
    if min(errors) > TOLERANCES[info.kind] * (1 if info.kind == "fp32" else 4):
        raise ModelError("The PyTorch model is not the one that was exported: export it again, or give --source.")
    return errors[1] < errors[0]
