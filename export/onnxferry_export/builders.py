"""How each lossy file is built. To add a kind, add its row to the runtime's table of variants, and its builder here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from onnxferry.arrays import Pixels
from onnxferry.model.metadata import ModelInfo
from onnxferry_export.fp32 import Fp32
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.npu.xint8 import missing_quark, npu_candidates, unsupported_by_npu
from onnxferry_export.quantization.fp16 import fp16_candidates
from onnxferry_export.quantization.int8_builder import Int8Builder
from onnxferry_export.quantization.int8_search import Int8Search
from onnxferry_export.quantization.token_int8 import is_mostly_token_layers, token_int8_candidates
from onnxferry_export.verify.gate import Gate
from onnxferry_export.verify.splits import ExportSplits


@dataclass(frozen=True)
class Inputs:
    """What a variant is made from."""

    fp32: Fp32
    info: ModelInfo
    splits: ExportSplits
    gate: Gate


@dataclass(frozen=True)
class Builder:
    candidates: Callable[[Inputs], Iterator[BuiltGraph]]
    """Graphs to offer to the gate, fastest first."""
    missing_tool: Callable[[], str | None] = lambda: None
    unsupported: Callable[[ir.Model], str | None] = lambda core: None
    """Why a graph cannot become such a file."""

    def obstacles(self, fp32: Fp32) -> list[str]:
        return list(filter(None, [self.unsupported(fp32.core), self.missing_tool()]))


def _int8_candidates(given: Inputs) -> Iterator[BuiltGraph]:
    if is_mostly_token_layers(given.fp32.model):
        return token_int8_candidates(given.fp32.model, given.splits.calibration)
    return Int8Search(given.fp32.model, given.splits, given.gate).candidates()


def untested_int8(model: ir.Model, images: Pixels) -> BuiltGraph:
    """As fast and as small as the real int8 file, and much quicker to make."""
    if is_mostly_token_layers(model):
        return next(token_int8_candidates(model, images))
    return Int8Builder(model, images).timing_build()


BUILDERS = {
    "int8": Builder(_int8_candidates),
    "fp16": Builder(lambda given: fp16_candidates(given.fp32.model, given.splits.calibration)),
    "npu": Builder(
        lambda given: npu_candidates(given.fp32.core, given.info.preprocessing.normalise(given.splits.calibration)),
        missing_quark,
        unsupported_by_npu,
    ),
}
