"""What `--teacher` names, as a model of the data's classes."""

from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import onnx_ir as ir
from torch import nn

from onnxferry.data import Dataset
from onnxferry.data.seen import Record, load_record, run_with_record, unknown_start
from onnxferry.errors import SettingError
from onnxferry.model.folder import ExportedModel, model_path, read_model
from onnxferry.model.runs import CHECKPOINT_NAME
from onnxferry.model.variants import FP32
from onnxferry_bench.budget.graph_module import GraphModule
from onnxferry_export.sources.pretrained import names_pretrained
from onnxferry_train import Checkpoint, load_checkpoint
from onnxferry_train.checkpoint import Epoch, is_ours
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.loop import score
from onnxferry_train.fitting import Fitted
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.head import keep_classes
from onnxferry_train.run import seen_by
from onnxferry_train.transfer.probe import Probe, probe_batches
from onnxferry_train.weights import weights_digest


@dataclass(frozen=True)
class TrainedTeacher:
    """One from a run or a model folder."""

    module: nn.Module
    spec: ModelSpec
    identity: str
    checkpoint: Path | None = None
    exported: ExportedModel | None = None

    def seen(self, data: Dataset) -> Record:
        if self.checkpoint:
            return seen_by(self.checkpoint, data)
        assert self.exported
        origin, folder = self.exported.info.origin, self.exported.folder
        made_from = origin.checkpoint if origin else None
        run = run_with_record(made_from, folder and folder.parent) if made_from else None
        record = load_record(run, made_from) if run and made_from else None
        return unknown_start() if record is None else record

    def for_classes_of(self, job: TrainingJob) -> Fitted:
        """With its own head if it knows every class, and otherwise with a new one."""
        positions = job.data.positions_in(self.spec.labels)
        preprocessing = replace(
            self.spec.preprocessing, white_level=job.data.white_level or self.spec.preprocessing.white_level
        )
        spec = replace(self.spec, labels=job.data.labels, preprocessing=preprocessing, prototypes=0)
        spec = replace(spec, multi_label=job.data.task.is_multi_label)
        module = job.on_device(keep_classes(self.module, positions.clip(min=0).tolist()))
        if (positions < 0).any() or spec.task != self.spec.task:
            return Fitted.of(Probe.fit(module, spec, job), ["The teacher has other classes, so it got a new head."])
        training, validation = probe_batches(spec, job)
        loss, accuracy, _ = score(module, spec.task, training)
        as_it_is = Epoch(1, loss or 0, accuracy or 0, None, None, 0)
        return Fitted(Checkpoint(module, spec, [as_it_is], 1), training, validation)


def load_teacher(source: str) -> TrainedTeacher | None:
    """None for the name of a pretrained model, which is trained as `--model` would be."""
    if names_pretrained(source):
        return None
    path = Path(source, CHECKPOINT_NAME) if Path(source).is_dir() else Path(source)
    if is_ours(path):
        checkpoint = load_checkpoint(path)
        return TrainedTeacher(checkpoint.module, checkpoint.spec, weights_digest(checkpoint.module.state_dict()), path)
    wanted = "--teacher takes timm/NAME, torchvision/NAME, hf/OWNER/NAME, a run, a checkpoint or a model folder"
    if not Path(source).exists():
        raise SettingError(f"{wanted}, and {source} does not exist.")
    if not (model_path(source) / FP32.file_name).exists() and path.suffix.lower() != ".onnx":
        raise SettingError(
            f"{wanted}, and {source} is none of those. "
            "For any other model, make a folder with `onnxferry export`, and name that."
        )
    model = read_model(source)
    if model.files[0].variant != FP32:
        raise SettingError(f"--teacher needs the model's {FP32.file_name}, not {source}.")
    info = model.info
    spec = ModelSpec("the exported teacher", info.labels, info.preprocessing, multi_label=info.task.is_multi_label)
    graph = ir.from_proto(onnx.load_from_string(model.files[0].content))
    return TrainedTeacher(
        GraphModule(graph, len(spec.labels), spec.preprocessing), spec, model.info.export_id, exported=model
    )
