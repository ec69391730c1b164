"""How each lossy file is built. To add a kind, add its row to the runtime's table of variants, and its builder here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import onnx_ir as ir

from onnxferry.arrays import Floats, Pixels
from onnxferry.model.metadata import ModelInfo
from onnxferry.system.progress import Progress
from onnxferry_export.fp32 import Fp32
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.npu.candidates import Method, npu_candidates
from onnxferry_export.npu.formats import A16W8, FORMATS, XINT8, NpuFormat
from onnxferry_export.npu.quark import missing_quark
from onnxferry_export.quantization.fp16 import fp16_candidates
from onnxferry_export.quantization.int8_builder import Int8Builder
from onnxferry_export.quantization.int8_search import Int8Search
from onnxferry_export.quantization.token_int8 import is_mostly_token_layers, token_int8_candidates
from onnxferry_export.verify.embeddings import embeddings_of
from onnxferry_export.verify.evidence import Evidence
from onnxferry_export.verify.gate import Gate
from onnxferry_export.verify.splits import ExportSplits

_IMAGES_FOR_FEATURES = 16


@dataclass(frozen=True)
class Inputs:
    """What a variant is made from."""

    fp32: Fp32
    info: ModelInfo
    splits: ExportSplits
    gate: Gate
    evidence: Evidence
    progress: Progress
    target: str = "any"
    is_distilled: bool = False
    """Whether the model is a student that we made, which owes nobody the same answers."""

    @cached_property
    def embedded(self) -> tuple[Pixels, Floats]:
        """A few of the gate's images, and their features in `model.onnx`, which must have some."""
        images = next(self.splits.gate.batches(_IMAGES_FOR_FEATURES))
        found = embeddings_of(self.fp32.model, images)
        assert found is not None
        return images, found[1]


@dataclass(frozen=True)
class Builder:
    candidates: Callable[[Inputs], Iterator[BuiltGraph]]
    """Graphs to offer to the gate, fastest first."""
    missing_tool: Callable[[], str | None] = lambda: None


def _int8_candidates(given: Inputs) -> Iterator[BuiltGraph]:
    if is_mostly_token_layers(given.fp32.model):
        return token_int8_candidates(given.fp32.model, given.splits.calibration)
    return Int8Search(given.fp32.model, given.splits, given.gate).candidates()


def _npu_candidates(npu_format: NpuFormat, given: Inputs) -> Iterator[BuiltGraph]:
    """The methods that take minutes are for those who ask for the NPU, and for the formats that need them."""
    methods: tuple[Method, ...] = ("plain", "equalization")
    if given.target == "ryzen-ai" and given.is_distilled:
        methods = ("equalization",) if npu_format is A16W8 else ("equalization", "distillation")
    elif given.target == "ryzen-ai" and npu_format is not A16W8:
        methods += ("AdaRound", "distillation") if npu_format is XINT8 else ("distillation",)
    return npu_candidates(npu_format, methods, given.fp32.core, given.splits, given.info.preprocessing, given.progress)


def untested_int8(model: ir.Model, images: Pixels) -> BuiltGraph:
    """As fast and as small as the real int8 file, and much quicker to make."""
    if is_mostly_token_layers(model):
        return next(token_int8_candidates(model, images))
    return Int8Builder(model, images).timing_build()


BUILDERS = {
    "int8": Builder(_int8_candidates),
    "fp16": Builder(lambda given: fp16_candidates(given.fp32.model, given.splits.calibration)),
    **{each.kind: Builder(partial(_npu_candidates, each), missing_quark) for each in FORMATS},
}
