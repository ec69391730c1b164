"""Export, from a module to a model folder."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from torch import nn

from onnxferry.data import Dataset, load_data
from onnxferry.errors import SettingError, require_choice
from onnxferry.image.preprocessing import CHANNEL_ORDERS, Preprocessing
from onnxferry.model.folder import ExportedModel
from onnxferry.model.labels import checked_labels
from onnxferry.model.metadata import OUTPUT_KINDS, ModelInfo
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry.model.probes import probe_error
from onnxferry.model.runs import CHECKPOINT_NAME
from onnxferry.model.variants import MAX_DROP, TARGETS, VARIANTS, required_for
from onnxferry.system.output_lock import output_lock
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath
from onnxferry.system.terminal import quoted
from onnxferry.system.units import file_size
from onnxferry_export.builders import BUILDERS, Inputs
from onnxferry_export.conversion.capture import ScoreModule
from onnxferry_export.conversion.self_description import channel_order_of, require_consistent
from onnxferry_export.errors import ExportError
from onnxferry_export.fp32 import Fp32, Source, checked_features, make_fp32, new_info
from onnxferry_export.graph.finalize import finalize
from onnxferry_export.graph.running import cpu_runner
from onnxferry_export.lossy_files import Gated, build_all, gate_for, without_data
from onnxferry_export.provenance import Provenance, is_multi_label
from onnxferry_export.verify.chance import require_better_than_chance
from onnxferry_export.verify.end_to_end import check_end_to_end
from onnxferry_export.verify.parity import parity_images
from onnxferry_export.verify.splits import make_splits
from onnxferry_export.writer import check_model_folder, earlier_export, replace_export

_SAME_MODEL = 1e-5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    folder: Path
    parity_error: float
    """The largest difference between `model.onnx` and the original, as a share of the outputs' range."""
    model: ExportedModel
    """What the folder now holds."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why each other kind is not there."""
    errors: dict[str, str] = field(default_factory=dict)
    """What another program said, where one failed to make a kind. It may hold paths, so no file gets it."""

    @property
    def files(self) -> dict[str, ModelInfo]:
        """By kind: `fp32`, and each other that passed the gate."""
        return {file.info.kind: file.info for file in self.model.files}


def export(
    module: nn.Module | PlainOnnx,
    out: StrPath,
    *,
    labels: Sequence[str],
    preprocessing: Preprocessing,
    data: StrPath | Dataset | None = None,
    data_dir: StrPath | None = None,
    target: str = "any",
    max_drop: float = MAX_DROP,
    outputs: str | None = None,
    channel_order: str | None = None,
    multi_label: bool = False,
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
        multi_label: whether each output is a tag with a probability of its own. A checkpoint says so itself.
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
        multi_label = is_multi_label(multi_label, provenance.header)
        dataset = None if data is None else load_data(data, data_dir, progress, multi_label)
        if dataset and preprocessing.white_level is None and provenance.header is None:
            preprocessing = replace(preprocessing, white_level=dataset.white_level)
        splits = dataset and make_splits(
            dataset, labels, preprocessing, provenance.trained_on, progress, target != "any"
        )
        real = splits.calibration if splits else None

        progress("Exporting fp32", 0, 0)
        original = module if isinstance(module, PlainOnnx) else ScoreModule(module)
        source = Source(original, channel_order, outputs, multi_label)
        fp32 = make_fp32(source, len(labels), preprocessing, real)
        used = dataset if splits else None
        info = replace(
            new_info(fp32, labels, preprocessing),
            trained_on=used.fingerprint if used else provenance.training_data,
            origin=provenance.origin(used, channel_order),
            features=checked_features(fp32, source, preprocessing, real),
        )
        check_end_to_end(finalize(fp32.model, info).content, source.model.scores, real, channel_order, outputs)

        earlier = earlier_export(folder)
        if dataset and splits:
            inputs = gate_for(fp32, info, splits, max_drop, progress)
            # Weights that were trained on these very labels cannot be wired to them wrongly.
            if not provenance.was_labelled_by(dataset):
                _require_better_than_chance(inputs, dataset.name)
            header = provenance.header
            inputs = replace(inputs, target=target, is_distilled=bool(header and header.is_distilled))
            gated = build_all(inputs, header.chosen_kind if header else None)
        elif earlier and not required_for(target) and _has_more_of_the_same(earlier, info, fp32, provenance):
            _log.warning("%s holds this very model already, checked on images, so it stays as it is.", folder)
            return ExportResult(folder, fp32.parity_error, earlier)
        else:
            gated = without_data(info)
        model = _assembled(fp32, gated, folder)
        provenance.note_export(info.export_id, splits.used if splits else {})
        replace_export(folder, earlier, model)
    _warn_of_a_broken_budget(model, provenance)
    _require_files_for(target, gated, folder, dataset.name if dataset else "DATA")
    left_out = {kind: str(error) for kind, error in gated.left_out.items()}
    errors = {kind: error.detail for kind, error in gated.left_out.items() if error.detail}
    return ExportResult(folder, fp32.parity_error, model, left_out, errors)


def check_target(target: str, has_data: bool) -> None:
    """Refuse, before any work, a target that cannot be met."""
    require_choice("target", target, TARGETS)
    for variant in required_for(target):
        if reason := BUILDERS[variant.kind].missing_tool():
            raise ExportError(f"--target {target} requires {variant.file_name}, and {reason}.")
        if not has_data:
            raise SettingError(f"--target {target} needs --data, to calibrate and check {variant.file_name}.")


def _require_better_than_chance(inputs: Inputs, data_name: str) -> None:
    splits = inputs.splits
    if splits.targets is not None and splits.calibration_targets is not None:
        held_out = inputs.evidence.fp32_logits
        calibration = inputs.fp32.run(splits.calibration)
        # Alone too, since a model that has learned its training images by heart would pass on those.
        for logits, targets in (
            (np.concatenate([held_out, calibration]), np.concatenate([splits.targets, splits.calibration_targets])),
            (held_out, splits.targets),
        ):
            require_better_than_chance(logits, targets, inputs.info.labels, data_name)


def _warn_of_a_broken_budget(model: ExportedModel, provenance: Provenance) -> None:
    kind = provenance.header and provenance.header.chosen_kind
    if kind and all(file.info.kind != kind for file in model.files):
        _log.warning(
            "This model was chosen for the speed or size of %s, which this export lacks. So %s, of %s, runs in its "
            "place, and may be over the budget. Export it with the --data that it was trained on.",
            VARIANTS[kind].file_name,
            model.files[0].name,
            file_size(len(model.files[0].content)),
        )


def _require_files_for(target: str, gated: Gated, folder: Path, data_name: str) -> None:
    for variant in required_for(target):
        if error := gated.left_out.get(variant.kind):
            reason = ". ".join(filter(None, [str(error), error.detail.rpartition("\n")[2]]))
            raise ExportError(
                f"{variant.file_name}, which --target {target} requires, failed: {reason}. The other files are in "
                f"{folder}. To distil this model into one that suits the NPU, run: "
                f"onnxferry ship {quoted(data_name)} --teacher {quoted(folder)} --target {target}"
            )


def _assembled(fp32: Fp32, gated: Gated, folder: Path) -> ExportedModel:
    names: dict[str, list[str]] = {}
    for kind, error in gated.left_out.items():
        names.setdefault(str(error), []).append(VARIANTS[kind].file_name)
    notes = [
        f"{' and '.join(each)} {'are' if each[1:] else 'is'} left out: {reason}." for reason, each in names.items()
    ]
    main = finalize(fp32.model, replace(gated.info, notes=gated.info.notes + notes))
    return ExportedModel((main, *gated.files), folder=folder.resolve())


def _has_more_of_the_same(earlier: ExportedModel, info: ModelInfo, fp32: Fp32, provenance: Provenance) -> bool:
    """Whether `earlier` is this very model, exported with data."""
    old, size = earlier.info, info.preprocessing.size
    # The white level came from that data, and the background from the release that exported it.
    preprocessing = replace(
        info.preprocessing,
        white_level=info.preprocessing.white_level or old.preprocessing.white_level,
        pale_on_black=old.preprocessing.pale_on_black,
    )
    if not old.validation or (old.labels, old.preprocessing) != (info.labels, preprocessing):
        return False
    if old.task.is_multi_label != info.task.is_multi_label:
        return False
    if provenance.header and not provenance.header.made(old):
        return False
    images = parity_images(info.preprocessing, None)
    expected = fp32.run(images)
    return (
        probe_error(cpu_runner(earlier.files[0].content, size)(images), expected, float(np.ptp(expected))) < _SAME_MODEL
    )
