"""A model's files for the CPU, made in memory, to find out what it would cost before it is exported."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir
from torch import nn

from onnxferry.arrays import Pixels
from onnxferry.data import Dataset
from onnxferry.model.folder import ExportedModel, ModelFile
from onnxferry.model.probes import probe_images
from onnxferry.model.variants import CLEAR_GAIN
from onnxferry.system.progress import silent
from onnxferry_export.builders import untested_int8
from onnxferry_export.conversion.capture import ScoreModule
from onnxferry_export.errors import LeftOutError
from onnxferry_export.fp32 import Fp32, Source, make_fp32, new_info
from onnxferry_export.graph.finalize import finalize
from onnxferry_export.graph.head import find_head
from onnxferry_export.graph.running import cpu_runner, head_features
from onnxferry_export.graph.work import Work
from onnxferry_export.lossy_files import build_file, gate_for
from onnxferry_export.quantization.token_int8 import is_mostly_token_layers, token_int8_candidates
from onnxferry_export.verify.splits import make_splits
from onnxferry_train.models import ModelSpec

_IMAGES_TO_CHECK = 16
_MOST_FEATURE_ERROR = 0.05  # Of their variance. A student is left with about ten times that.


def timing_files(module: nn.Module, spec: ModelSpec) -> list[ModelFile]:
    """fp32, and int8 if the runtime would prefer it. That has the real file's speed and size, but no accuracy."""
    fp32, probes = _fp32(module, spec), probe_images(spec.preprocessing.shape)
    info = new_info(fp32, spec.labels, spec.preprocessing)
    int8 = untested_int8(fp32.model, probes)
    files = [finalize(fp32.model, info)]
    if int8.work.gain_on_cpu(Work.of(fp32.model))[0] >= CLEAR_GAIN:
        probe_logits = cpu_runner(int8.content, spec.preprocessing.size)(probes).tolist()
        files.append(finalize(int8.model, replace(info, kind="int8", probe_logits=probe_logits)))
    return files


def gated_files(module: nn.Module, spec: ModelSpec, data: Dataset, max_drop: float) -> ExportedModel:
    """fp32, and int8 if it passes the gate, as `export` makes them for a model that was chosen for a budget."""
    fp32 = _fp32(module, spec)
    info, files = new_info(fp32, spec.labels, spec.preprocessing), []
    splits = make_splits(data, spec.labels, spec.preprocessing, lambda _: np.zeros(len(data.validation), bool), silent)
    if splits:
        inputs = gate_for(fp32, info, splits, max_drop, silent)
        info = inputs.info
        with suppress(LeftOutError):
            files.append(build_file("int8", inputs, is_asked_for=True))
    return ExportedModel((finalize(fp32.model, info), *files))


def teacher_graph(module: nn.Module, spec: ModelSpec, images: Pixels) -> ir.Model:
    """The fastest graph whose features are all but the module's."""
    model = _fp32(module, spec).model
    if not (is_mostly_token_layers(model) and find_head(model)):
        return model
    int8 = next(token_int8_candidates(model, images)).model
    exact, rounded = (head_features(each, images[-_IMAGES_TO_CHECK:]) for each in (model, int8))
    return int8 if np.var(rounded - exact) <= _MOST_FEATURE_ERROR * exact.var(axis=0).mean() else model


def _fp32(module: nn.Module, spec: ModelSpec) -> Fp32:
    source = Source(ScoreModule(module), "rgb", "logits", spec.multi_label)
    return make_fp32(source, len(spec.labels), spec.preprocessing, None)
