"""Make `model.onnx`, from which the other files come, and prove that it gives the original's answers."""

from dataclasses import dataclass

import onnx_ir as ir
from onnxscript import optimizer
from torch import nn

from onnxferry.arrays import Pixels
from onnxferry.plain_onnx import PlainOnnx
from onnxferry.preprocessing import Preprocessing
from onnxferry.providers.trial import describe_failure
from onnxferry_export.adopt import adopt
from onnxferry_export.capture import Scores, capture
from onnxferry_export.errors import ExportError, quietly
from onnxferry_export.graph import tidy, to_bytes
from onnxferry_export.interface import give_logits, require_matching_labels, take_pixels
from onnxferry_export.opset import to_opset_17
from onnxferry_export.parity import check_parity, parity_images
from onnxferry_export.rewrites import EXACT, rewrite
from onnxferry_export.running import Runner, cpu_runner


@dataclass(frozen=True)
class Fp32:
    model: ir.Model
    core: ir.Model
    """The same graph, still taking normalised float [N, C, H, W]."""
    run: Runner
    parity_error: float


def make_fp32(original: nn.Module | PlainOnnx, classes: int, preprocessing: Preprocessing, real: Pixels | None) -> Fp32:
    images = parity_images(preprocessing, real)
    source = original if isinstance(original, PlainOnnx) else Scores(original)
    scores = source.scores(preprocessing.normalise(images))
    require_matching_labels(scores, classes)
    if isinstance(source, PlainOnnx):
        graph = adopt(source, preprocessing, scores.shape[1])
    else:
        graph = capture(source, preprocessing.shape)
    with quietly():
        core = tidy(to_opset_17(optimizer.optimize(graph)))
    are_probabilities = give_logits(core, scores, classes)
    model = rewrite(tidy(core), EXACT).clone()
    take_pixels(model, preprocessing)
    rewrite(model, EXACT)
    try:
        run = cpu_runner(to_bytes(model), preprocessing.size)
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        raise ExportError(f"ONNX Runtime cannot open the exported graph: {describe_failure(error)}.") from error
    return Fp32(model, core, run, check_parity(run, images, scores, are_probabilities))
