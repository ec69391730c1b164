"""Make `model.onnx`, from which the other files come, and prove that it gives the original's answers."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnxscript import optimizer

from onnxferry.arrays import Floats, Pixels
from onnxferry.plain_onnx import PlainOnnx
from onnxferry.preprocessing import Preprocessing
from onnxferry.providers.trial import describe_failure
from onnxferry_export.adopt import adopt
from onnxferry_export.capture import Scores, capture
from onnxferry_export.ending import ROUNDING, Ending
from onnxferry_export.errors import ExportError, quietly
from onnxferry_export.graph import tidy, to_bytes
from onnxferry_export.interface import give_logits, require_matching_labels, take_pixels, take_rgb
from onnxferry_export.opset import to_opset_17
from onnxferry_export.outputs import read_outputs
from onnxferry_export.parity import check_parity, parity_images, varied_scores
from onnxferry_export.rewrites import EXACT, rewrite
from onnxferry_export.running import Runner, cpu_runner


@dataclass(frozen=True)
class Fp32:
    model: ir.Model
    core: ir.Model
    """The same graph, still taking normalised float [N, C, H, W]."""
    run: Runner
    parity_error: float


@dataclass(frozen=True)
class Source:
    """The original, and how its user feeds and reads it."""

    model: Scores | PlainOnnx
    channel_order: str
    outputs: str | None

    def scores(self, normalised: Floats) -> Floats:
        return self.model.scores(normalised[:, ::-1].copy() if self.channel_order == "bgr" else normalised)


def make_fp32(source: Source, classes: int, preprocessing: Preprocessing, real: Pixels | None) -> Fp32:
    images = parity_images(preprocessing, real)
    inputs = preprocessing.normalise(images)
    scores = source.scores(inputs)
    require_matching_labels(scores, classes)
    if not np.isfinite(scores).all():
        raise ExportError("The original model returns NaN or infinity, so there is nothing sound to export.")
    if isinstance(source.model, PlainOnnx):
        graph = adopt(source.model, preprocessing, scores.shape[1])
    else:
        graph = capture(source.model, preprocessing.shape)
    with quietly():
        core = tidy(to_opset_17(optimizer.optimize(graph)))
    ending = Ending.of(core)
    varied = np.concatenate([scores, varied_scores(source.scores, preprocessing, inputs)])
    reading = read_outputs(varied, ending, source.outputs)
    give_logits(core, reading, scores.shape[1])
    if source.channel_order == "bgr":
        take_rgb(core)
    model = rewrite(tidy(core), EXACT).clone()
    take_pixels(model, preprocessing)
    rewrite(model, EXACT)
    try:
        run = cpu_runner(to_bytes(model), preprocessing.size)
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        raise ExportError(f"ONNX Runtime cannot open the exported graph: {describe_failure(error)}.") from error
    is_rounded = scores.shape[1] > 1 and bool(ending.operators & (ROUNDING | {"Cast"}))
    return Fp32(model, core, run, check_parity(run, images, scores, reading, is_rounded))
