"""Export, from a module to a model folder."""

import logging
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from torch import nn

from onnxferry.data import Dataset, load_data
from onnxferry.errors import SettingError, require_choice
from onnxferry.labels import checked_labels
from onnxferry.metadata import CHANNEL_ORDERS, FILE_NAMES, OUTPUT_KINDS, TARGETS, ModelInfo
from onnxferry.model_files import Model
from onnxferry.output_lock import output_lock
from onnxferry.plain_onnx import PlainOnnx
from onnxferry.preprocessing import Preprocessing
from onnxferry.probes import probe_error, probe_images
from onnxferry.progress import Progress, silent
from onnxferry.runs import CHECKPOINT_NAME
from onnxferry.storage import StrPath
from onnxferry_export.capture import Scores
from onnxferry_export.confidence import fit_temperature
from onnxferry_export.end_to_end import check_end_to_end
from onnxferry_export.errors import ExportError, LeftOutError
from onnxferry_export.evidence import Evidence, gather
from onnxferry_export.folder import check_model_folder, earlier_export, set_aside, write_model_folder
from onnxferry_export.fp32 import Fp32, Source, make_fp32
from onnxferry_export.gate import DEFAULT_MAX_DROP, Baseline, Gate
from onnxferry_export.npu import for_one_image, missing_quark, obstacles, refused_operators
from onnxferry_export.parity import parity_images
from onnxferry_export.provenance import Provenance
from onnxferry_export.running import cpu_runner, run_all
from onnxferry_export.sanity import require_better_than_chance
from onnxferry_export.sealing import seal
from onnxferry_export.self_description import channel_order_of, require_consistent
from onnxferry_export.variants import VARIANTS, Inputs, calibrated, make_variant, with_views

_SAME_MODEL = 1e-5

_log = logging.getLogger(__name__)


@dataclass
class ExportResult:
    folder: Path
    parity_error: float
    """The largest difference between `model.onnx` and the original, as a share of the outputs' range."""
    files: dict[str, ModelInfo]
    """By kind: `fp32`, and those of `int8`, `fp16` and `npu` that passed the gate."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other kind is not there."""
    errors: dict[str, str] = field(default_factory=dict)
    """What another program said, where one failed to make a kind. It may hold paths, so no file gets it."""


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
    outputs: str | None = None,
    channel_order: str | None = None,
    checkpoint: StrPath | None = None,
    progress: Progress = silent,
) -> ExportResult:
    """Write `module` as a verified model folder. Without `data`, the folder holds fp32 alone.

    Args:
        module: maps normalised [N, C, H, W] images to class scores. It is left as it was.
        labels: the classes, in the order of the outputs.
        data: images to calibrate and check the smaller files on. Their test split is not used.
        target: `ryzen-ai` makes the NPU's file a requirement.
        max_drop: the points of validation accuracy that a smaller file may lose.
        outputs: `logits`, `probabilities` or `log-probabilities`, for a module whose scores leave that in doubt.
        channel_order: `bgr` for a module that takes colours in that order. The export takes RGB all the same.
        checkpoint: the file of `module`'s weights, if onnxferry trained them and `out` is not in their run.
    """
    folder, labels = Path(out), checked_labels(labels)
    check_target(target, has_data=data is not None)
    if not isinstance(preprocessing, Preprocessing):
        raise SettingError(f"preprocessing must be a Preprocessing, not {type(preprocessing).__name__}.")
    if not (isinstance(max_drop, int | float) and 0 <= max_drop < math.inf):
        raise SettingError(f"max_drop must be 0 or more points, not {max_drop!r}.")
    require_choice("outputs", outputs or "logits", OUTPUT_KINDS)
    require_choice("channel order", channel_order or "rgb", CHANNEL_ORDERS)
    if isinstance(module, PlainOnnx):
        require_consistent(module, labels, preprocessing)
    channel_order = channel_order_of(module, channel_order, preprocessing)
    with output_lock(folder):
        check_model_folder(folder)
        provenance = Provenance.find(module, Path(checkpoint or folder.resolve().parent / CHECKPOINT_NAME))
        dataset = None if data is None else load_data(data, data_dir, progress)
        if dataset and preprocessing.white_level is None and provenance.header is None:
            preprocessing = replace(preprocessing, white_level=dataset.white_level)
        evidence = dataset and gather(dataset, labels, preprocessing, provenance.trained_on, progress)
        real = evidence.calibration if evidence else None

        progress("Exporting fp32", 0, 0)
        source = Source(module if isinstance(module, PlainOnnx) else Scores(module), channel_order, outputs)
        fp32 = make_fp32(source, len(labels), preprocessing, real)
        if target == "ryzen-ai" and (refusal := refused_operators(for_one_image(fp32.core))):
            raise ExportError(f"This model cannot meet --target ryzen-ai: {refusal}.")
        used = dataset if evidence else None
        info = ModelInfo(
            uuid.uuid4().hex,
            "fp32",
            labels,
            preprocessing,
            fp32.run(probe_images(preprocessing.shape)).tolist(),
            trained_on=used.fingerprint if used else provenance.training_data,
            origin=provenance.origin(used, channel_order),
        )
        check_end_to_end(seal(fp32.model, info), source.model.scores, real, channel_order, outputs)

        result, earlier = ExportResult(folder, fp32.parity_error, {"fp32": info}), earlier_export(folder)
        contents: dict[str, bytes] = {}
        if dataset and evidence:
            # Weights that were trained on these very labels cannot be wired to them wrongly.
            to_check = None if provenance.was_labelled_by(dataset) else dataset.name
            contents = _add_variants(result, fp32, evidence, max_drop, to_check, progress)
        elif target != "ryzen-ai" and earlier and _has_more_of_the_same(earlier, info, fp32, provenance):
            _log.warning("%s holds this very model already, checked on images, so it stays as it is.", folder)
            return replace(result, files={file.info.kind: file.info for file in earlier.files})
        else:
            result.left_out = dict.fromkeys(VARIANTS, "there were no images to check it on")
            result.left_out["npu"] = ", and ".join([result.left_out["npu"], *obstacles(for_one_image(fp32.core))])
        if target == "ryzen-ai" and "npu" in result.left_out:
            reason = ". ".join(filter(None, [result.left_out["npu"], result.errors.get("npu", "").rpartition("\n")[2]]))
            raise ExportError(f"The NPU's file, which --target ryzen-ai requires, failed: {reason}.")
        notes = [f"{FILE_NAMES[kind]} is left out: {reason}." for kind, reason in result.left_out.items()]
        result.files["fp32"].notes.extend(notes)
        contents["fp32"] = seal(fp32.model, result.files["fp32"])
        provenance.note_export(info.export_id, evidence.used if evidence else {})
        if earlier and (lost := [file.name for file in earlier.files if file.info.kind not in contents]):
            copy = set_aside(earlier, folder)
            _log.warning("This export has no %s, so the earlier one is kept in %s.", " or ".join(lost), copy)
        write_model_folder(folder, contents)
    return result


def check_target(target: str, has_data: bool) -> None:
    """Refuse, before any work, a target that cannot be met."""
    require_choice("target", target, TARGETS)
    if target == "ryzen-ai" and (reason := missing_quark()):
        raise ExportError(f"--target ryzen-ai requires the NPU's file, and {reason}.")
    if target == "ryzen-ai" and not has_data:
        raise SettingError("--target ryzen-ai needs --data, to calibrate and check the NPU's file.")


def _has_more_of_the_same(earlier: Model, info: ModelInfo, fp32: Fp32, provenance: Provenance) -> bool:
    """Whether `earlier` is this very model, exported with data."""
    old, size = earlier.info, info.preprocessing.size
    # The white level came from that data.
    preprocessing = replace(
        info.preprocessing, white_level=info.preprocessing.white_level or old.preprocessing.white_level
    )
    if not old.validation or (old.labels, old.preprocessing) != (info.labels, preprocessing):
        return False
    if provenance.header and not provenance.header.made(old):
        return False
    images = parity_images(info.preprocessing, None)
    expected = fp32.run(images)
    return (
        probe_error(cpu_runner(earlier.files[0].content, size)(images), expected, float(np.ptp(expected))) < _SAME_MODEL
    )


def _add_variants(
    result: ExportResult, fp32: Fp32, evidence: Evidence, max_drop: float, data_to_check: str | None, progress: Progress
) -> dict[str, bytes]:
    """Calibrate the fp32 file, try each other kind, and note all in `result`. Returns the new files."""
    info, count, temperature = result.files["fp32"], len(evidence.gate), 1.0
    logits = with_views(run_all(fp32.run, evidence.gate.batches()), fp32.run, evidence)
    if evidence.targets is not None and evidence.calibration_targets is not None:
        temperature = fit_temperature(logits[:count], evidence.targets, evidence.is_held_out)
        if data_to_check:
            chosen = np.concatenate([logits[:count].argmax(axis=1), fp32.run(evidence.calibration).argmax(axis=1)])
            targets = np.concatenate([evidence.targets, evidence.calibration_targets])
            require_better_than_chance(chosen, targets, info.labels, data_to_check)
    gate = Gate(Baseline(logits, temperature), count, evidence.targets, info.labels, max_drop, evidence.is_held_out)
    unseen = "No accuracy is given, since the weights may have been trained on the images that the gate had."
    result.files["fp32"] = replace(calibrated(info, logits, gate), notes=[unseen] * (not evidence.is_held_out))
    contents = {}
    for kind in VARIANTS:
        progress(f"Exporting {kind}", 0, 0)
        try:
            contents[kind], result.files[kind] = make_variant(kind, Inputs(fp32, info, evidence, gate))
        except LeftOutError as error:
            result.left_out[kind] = str(error)
            if error.detail:
                result.errors[kind] = error.detail
                _log.warning(
                    "%s is left out: %s.\n%s", FILE_NAMES[kind], error, error.detail, extra={"is_quoting": True}
                )
    return contents
