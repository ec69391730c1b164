"""Export, from a module to a model folder."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir
from onnxscript import optimizer
from torch import nn

from onnxferry.data import Dataset, load_data
from onnxferry.errors import SettingError, require_choice
from onnxferry.labels import checked_labels
from onnxferry.metadata import FILE_NAMES, ModelInfo
from onnxferry.output_lock import output_lock
from onnxferry.preprocessing import Preprocessing
from onnxferry.probes import probe_images
from onnxferry.progress import Progress, silent
from onnxferry.providers.trial import describe_failure
from onnxferry.storage import StrPath
from onnxferry_export.capture import Scores, capture
from onnxferry_export.confidence import fit_temperature
from onnxferry_export.errors import ExportError, LeftOutError, quietly
from onnxferry_export.evidence import Evidence, gather
from onnxferry_export.folder import check_model_folder, write_model_folder
from onnxferry_export.gate import DEFAULT_MAX_DROP, Baseline, Gate
from onnxferry_export.graph import copy_of, tidy, to_bytes
from onnxferry_export.interface import give_logits, take_pixels
from onnxferry_export.opset import to_opset_17
from onnxferry_export.parity import Reference, check_parity, parity_images
from onnxferry_export.rewrites import EXACT, rewrite
from onnxferry_export.running import Runner, cpu_runner, run_all
from onnxferry_export.sealing import seal
from onnxferry_export.variants import VARIANTS, Inputs, calibrated, make_variant

TARGETS = ("any", "ryzen-ai")


@dataclass(frozen=True)
class ExportResult:
    folder: Path
    files: dict[str, ModelInfo]
    """By kind: `fp32`, and those of `int8`, `fp16` and `npu` that passed the gate."""
    left_out: dict[str, str]
    """Why each other kind is not there."""
    parity_error: float
    """The largest difference between `model.onnx` and the original, as a share of the outputs' range."""


def export(
    module: nn.Module,
    out: StrPath,
    *,
    labels: Sequence[str],
    preprocessing: Preprocessing,
    data: StrPath | Dataset | None = None,
    data_dir: StrPath | None = None,
    target: str = "any",
    max_drop: float = DEFAULT_MAX_DROP,
    progress: Progress = silent,
) -> ExportResult:
    """Write `module` as a verified model folder. Without `data`, the folder holds fp32 alone.

    Args:
        module: maps normalised [N, C, H, W] images to class scores. It is left as it was.
        labels: the classes, in the order of the outputs.
        data: images to calibrate and check the smaller files on. Their test split is not read.
        target: `ryzen-ai` makes the NPU's file a requirement.
        max_drop: the points of validation accuracy that a smaller file may lose.
    """
    folder, labels = Path(out), checked_labels(labels)
    require_choice("target", target, TARGETS)
    if not isinstance(preprocessing, Preprocessing):
        raise SettingError(f"preprocessing must be a Preprocessing, not {type(preprocessing).__name__}.")
    if not (isinstance(max_drop, int | float) and 0 <= max_drop < math.inf):
        raise SettingError(f"max_drop must be 0 or more points, not {max_drop!r}.")
    with output_lock(folder):
        check_model_folder(folder)
        dataset = None if data is None else load_data(data, data_dir, progress)
        evidence = None if dataset is None else gather(dataset, labels, preprocessing, progress)

        progress("Exporting fp32", 0, 0)
        scores = Scores(module)
        scores.on_array(preprocessing.normalise(probe_images(preprocessing.shape)))
        graph = capture(scores, preprocessing.shape)
        core, fp32, run, parity_error = _verified(graph, scores.on_array, len(labels), preprocessing, evidence)
        probe_logits = run(probe_images(preprocessing.shape)).tolist()
        info = ModelInfo(uuid.uuid4().hex, "fp32", labels, preprocessing, probe_logits)

        contents: dict[str, bytes] = {}
        infos: dict[str, ModelInfo] = {}
        left_out = dict.fromkeys(VARIANTS, "there was no data to check it on")
        notes = []
        if dataset and evidence:
            logits = run_all(run, evidence.gate.batches())
            temperature = 1.0 if evidence.targets is None else fit_temperature(logits, evidence.targets)
            gate = Gate(Baseline(logits, temperature), evidence.targets, labels, max_drop)
            info = replace(info, trained_on=dataset.fingerprint)
            inputs = Inputs(fp32, core, info, evidence, gate)
            info = calibrated(info, logits, gate)
            if gate.has_little_evidence:
                kind = "labelled" if evidence.targets is not None else "unlabelled"
                notes.append(
                    f"The gate had only {len(logits):,} {kind} images: too few to measure a loss of "
                    f"{max_drop:g} points, so it also required close agreement with fp32."
                )
            for kind in VARIANTS:
                progress(f"Exporting {kind}", 0, 0)
                try:
                    contents[kind], infos[kind] = make_variant(kind, inputs)
                    del left_out[kind]
                except LeftOutError as error:
                    left_out[kind] = str(error)
        notes += [f"{FILE_NAMES[kind]} is left out: {reason}." for kind, reason in left_out.items()]
        info = replace(info, notes=notes)
        write_model_folder(folder, {"fp32": seal(fp32, info), **contents})
    return ExportResult(folder, {"fp32": info, **infos}, left_out, parity_error)


def _verified(
    graph: ir.Model,
    reference: Reference,
    classes: int,
    preprocessing: Preprocessing,
    evidence: Evidence | None,
) -> tuple[ir.Model, ir.Model, Runner, float]:
    """Rewrite the captured graph, and prove that it still gives the original's answers."""
    images = parity_images(preprocessing, evidence.calibration if evidence else None)
    with quietly():
        core = optimizer.optimize(graph)
    core = tidy(to_opset_17(core))
    are_probabilities = give_logits(core, reference(preprocessing.normalise(images)), classes)
    fp32 = copy_of(rewrite(tidy(core), EXACT))
    take_pixels(fp32, preprocessing)
    rewrite(fp32, EXACT)
    try:
        run = cpu_runner(to_bytes(fp32), preprocessing.size)
    except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
        raise ExportError(f"ONNX Runtime cannot open the exported graph: {describe_failure(error)}.") from error
    return core, fp32, run, check_parity(run, reference, are_probabilities, preprocessing, images)
