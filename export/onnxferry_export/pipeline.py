"""Export, from a module to a model folder."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import nn

from onnxferry.data import Dataset, load_data
from onnxferry.errors import SettingError, require_choice
from onnxferry.labels import checked_labels
from onnxferry.metadata import FILE_NAMES, TARGETS, ModelInfo
from onnxferry.output_lock import output_lock
from onnxferry.plain_onnx import PlainOnnx
from onnxferry.preprocessing import Preprocessing
from onnxferry.probes import probe_images
from onnxferry.progress import Progress, silent
from onnxferry.storage import StrPath
from onnxferry_export.confidence import fit_temperature
from onnxferry_export.errors import ExportError, LeftOutError
from onnxferry_export.evidence import Evidence, gather
from onnxferry_export.folder import check_model_folder, write_model_folder
from onnxferry_export.fp32 import Fp32, make_fp32
from onnxferry_export.gate import DEFAULT_MAX_DROP, Baseline, Gate
from onnxferry_export.npu import for_one_image, missing_quark, obstacles, refused_operators
from onnxferry_export.running import run_all
from onnxferry_export.sealing import seal
from onnxferry_export.variants import VARIANTS, Inputs, calibrated, make_variant


@dataclass
class ExportResult:
    folder: Path
    parity_error: float
    """The largest difference between `model.onnx` and the original, as a share of the outputs' range."""
    files: dict[str, ModelInfo]
    """By kind: `fp32`, and those of `int8`, `fp16` and `npu` that passed the gate."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other kind is not there."""


def export(
    module: nn.Module | PlainOnnx,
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
        data: images to calibrate and check the smaller files on. Their test split is not used.
        target: `ryzen-ai` makes the NPU's file a requirement.
        max_drop: the points of validation accuracy that a smaller file may lose.
    """
    folder, labels = Path(out), checked_labels(labels)
    check_target(target, has_data=data is not None)
    if not isinstance(preprocessing, Preprocessing):
        raise SettingError(f"preprocessing must be a Preprocessing, not {type(preprocessing).__name__}.")
    if not (isinstance(max_drop, int | float) and 0 <= max_drop < math.inf):
        raise SettingError(f"max_drop must be 0 or more points, not {max_drop!r}.")
    with output_lock(folder):
        check_model_folder(folder)
        dataset = None if data is None else load_data(data, data_dir, progress)
        evidence = None if dataset is None else gather(dataset, labels, preprocessing, progress)
        progress("Exporting fp32", 0, 0)
        fp32 = make_fp32(module, len(labels), preprocessing, evidence.calibration if evidence else None)
        if target == "ryzen-ai" and (refusal := refused_operators(for_one_image(fp32.core))):
            raise ExportError(f"This model cannot meet --target ryzen-ai: {refusal}.")
        probe_logits = fp32.run(probe_images(preprocessing.shape)).tolist()
        info = ModelInfo(uuid.uuid4().hex, "fp32", labels, preprocessing, probe_logits)
        result = ExportResult(folder, fp32.parity_error, {"fp32": info})
        contents: dict[str, bytes] = {}
        if dataset and evidence:
            result.files["fp32"] = replace(info, trained_on=dataset.fingerprint)
            contents = _add_variants(result, fp32, evidence, max_drop, progress)
        else:
            result.left_out = dict.fromkeys(VARIANTS, "there were no images to check it on")
            result.left_out["npu"] = ", and ".join([result.left_out["npu"], *obstacles(for_one_image(fp32.core))])
        if target == "ryzen-ai" and "npu" in result.left_out:
            raise ExportError(f"The NPU's file, which --target ryzen-ai requires, failed: {result.left_out['npu']}.")
        notes = [f"{FILE_NAMES[kind]} is left out: {reason}." for kind, reason in result.left_out.items()]
        result.files["fp32"].notes.extend(notes)
        write_model_folder(folder, {"fp32": seal(fp32.model, result.files["fp32"]), **contents})
    return result


def check_target(target: str, has_data: bool) -> None:
    """Refuse, before any work, a target that cannot be met."""
    require_choice("target", target, TARGETS)
    if target == "ryzen-ai" and (reason := missing_quark()):
        raise ExportError(f"--target ryzen-ai requires the NPU's file, and {reason}.")
    if target == "ryzen-ai" and not has_data:
        raise SettingError("--target ryzen-ai needs --data, to calibrate and check the NPU's file.")


def _add_variants(
    result: ExportResult, fp32: Fp32, evidence: Evidence, max_drop: float, progress: Progress
) -> dict[str, bytes]:
    """Calibrate the fp32 file, try each other kind, and note all in `result`. Returns the new files."""
    info = result.files["fp32"]
    logits = run_all(fp32.run, evidence.gate.batches())
    temperature = 1.0 if evidence.targets is None else fit_temperature(logits, evidence.targets)
    gate = Gate(Baseline(logits, temperature), evidence.targets, info.labels, max_drop)
    notes = [gate.caveat] * gate.has_little_evidence
    result.files["fp32"] = replace(calibrated(info, logits, gate), notes=notes)
    contents = {}
    for kind in VARIANTS:
        progress(f"Exporting {kind}", 0, 0)
        try:
            contents[kind], result.files[kind] = make_variant(kind, Inputs(fp32, info, evidence, gate))
        except LeftOutError as error:
            result.left_out[kind] = str(error)
    return contents
