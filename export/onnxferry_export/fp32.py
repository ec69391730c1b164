"""Make `model.onnx`, from which the other files come, and prove that it gives the original's answers."""

import uuid
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnxscript import optimizer

from onnxferry.arrays import Floats, Pixels
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.metadata import Features, ModelInfo
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry.model.probes import probe_images
from onnxferry.model.tasks import SINGLE_LABEL, Task, task_for
from onnxferry.system.ort import describe_failure
from onnxferry_export.conversion.capture import ScoreModule, capture
from onnxferry_export.conversion.import_onnx import import_onnx
from onnxferry_export.conversion.interface import (
    require_matching_labels,
    set_logits_output,
    set_pixel_input,
    set_rgb_input,
)
from onnxferry_export.conversion.output_ops import ROUNDING, OutputOps
from onnxferry_export.conversion.outputs import infer_output_format
from onnxferry_export.errors import ExportError, quietly
from onnxferry_export.graph.editing import clean_up, to_bytes
from onnxferry_export.graph.opset import to_opset_17
from onnxferry_export.graph.running import Runner, cpu_runner
from onnxferry_export.rewrites import EXACT, rewrite
from onnxferry_export.verify.embeddings import embeddings_of, is_a_layers_input
from onnxferry_export.verify.parity import check_parity, parity_images, varied_scores

_IMAGES_FOR_FEATURES = 3


@dataclass(frozen=True)
class Fp32:
    model: ir.Model
    core: ir.Model
    """The same graph, still taking normalised float [N, C, H, W]."""
    run: Runner
    parity_error: float
    task: Task = SINGLE_LABEL


@dataclass(frozen=True)
class Source:
    """The original, and how its user feeds and reads it."""

    model: ScoreModule | PlainOnnx
    channel_order: str
    outputs: str | None
    multi_label: bool = False

    def scores(self, normalised: Floats) -> Floats:
        return self.model.scores(self.in_its_order(normalised))

    def in_its_order(self, normalised: Floats) -> Floats:
        return normalised[:, ::-1].copy() if self.channel_order == "bgr" else normalised


def make_fp32(source: Source, classes: int, preprocessing: Preprocessing, real: Pixels | None) -> Fp32:
    images = parity_images(preprocessing, real)
    inputs = preprocessing.normalise(images)
    scores = source.scores(inputs)
    require_matching_labels(scores, classes, source.multi_label)
    if not np.isfinite(scores).all():
        raise ExportError("The original model returns NaN or infinity, so there is nothing sound to export.")
    if isinstance(source.model, PlainOnnx):
        graph = import_onnx(source.model, preprocessing, scores.shape[1])
    else:
        graph = capture(source.model, preprocessing.shape)
    with quietly():
        core = clean_up(to_opset_17(optimizer.optimize(graph)))
    output_ops = OutputOps.of(core)
    varied = np.concatenate([scores, varied_scores(source.scores, preprocessing, inputs)])
    output_format = infer_output_format(varied, output_ops, source.outputs, source.multi_label)
    set_logits_output(core, output_format, scores.shape[1])
    if source.channel_order == "bgr":
        set_rgb_input(core)
    model = rewrite(clean_up(core), EXACT).clone()
    set_pixel_input(model, preprocessing)
    rewrite(model, EXACT)
    try:
        run = cpu_runner(to_bytes(model), preprocessing.size)
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        raise ExportError(f"ONNX Runtime cannot open the exported graph: {describe_failure(error)}.") from error
    is_rounded = scores.shape[1] > 1 and bool(output_ops.operators & (ROUNDING | {"Cast"}))
    parity_error = check_parity(run, images, scores, output_format, is_rounded)
    return Fp32(model, core, run, parity_error, task_for(source.multi_label))


def checked_features(fp32: Fp32, source: Source, preprocessing: Preprocessing, real: Pixels | None) -> Features | None:
    """An ONNX original is the very graph that passed the parity check, so only a module is run."""
    images = parity_images(preprocessing, real)[-_IMAGES_FOR_FEATURES:]
    if (found := embeddings_of(fp32.model, images)) is None:
        return None
    inputs = source.in_its_order(preprocessing.normalise(images))
    return (
        found[0] if isinstance(source.model, PlainOnnx) or is_a_layers_input(found[1], source.model, inputs) else None
    )


def new_info(fp32: Fp32, labels: tuple[str, ...], preprocessing: Preprocessing) -> ModelInfo:
    probe_logits = fp32.run(probe_images(preprocessing.shape)).tolist()
    return ModelInfo(uuid.uuid4().hex, "fp32", labels, preprocessing, probe_logits, task=fp32.task)
