"""The files to offer to the gate for an NPU format, from the cheapest to make to the dearest."""

import math
from collections.abc import Iterator
from typing import Literal

import onnx_ir as ir

from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.folder import INPUT
from onnxferry.system.progress import Progress
from onnxferry_export.conversion.interface import fix_batch
from onnxferry_export.errors import LeftOutError
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.head import without_outlier_score
from onnxferry_export.npu import quark
from onnxferry_export.npu.distillation import distil
from onnxferry_export.npu.formats import NpuFormat, broken_rules, refused_operators
from onnxferry_export.npu.pooling import pooling_as_convolution
from onnxferry_export.quantization.equalization import equalize
from onnxferry_export.rewrites import rewrite
from onnxferry_export.verify.splits import ExportSplits

Method = Literal["plain", "equalization", "AdaRound", "distillation"]

_CALIBRATION_PIXELS, _LEAST_IMAGES, _MOST_IMAGES = 16 * 224 * 224, 8, 512


def npu_candidates(
    npu_format: NpuFormat,
    methods: tuple[Method, ...],
    core: ir.Model,
    splits: ExportSplits,
    preprocessing: Preprocessing,
    progress: Progress,
) -> Iterator[BuiltGraph]:
    """Every method but the plain one starts from equalized channels."""
    count = min(_MOST_IMAGES, max(_LEAST_IMAGES, _CALIBRATION_PIXELS // math.prod(preprocessing.size)))
    normalised, preset = preprocessing.normalise(splits.calibration[:count]), npu_format.preset
    plain = without_outlier_score(core)  # The NPU takes no ReduceL2.
    plain.graph.inputs[0].name = INPUT

    def by_quark(model: ir.Model, method: Method) -> ir.Model:
        progress(f"Making {preset}: {method}", 0, 0)
        quantized = quark.quantize(
            fix_batch(model.clone(), 1), normalised, preset + "_ADAROUND" * (method == "AdaRound"), method != "plain"
        )
        if refusal := refused_operators(quantized, npu_format):
            raise LeftOutError(refusal)
        if broken := broken_rules(quantized, npu_format):
            raise LeftOutError(f"Quark's file is not as AMD describes {preset}: {', and '.join(broken)}")
        return quantized

    if "plain" in methods:
        yield BuiltGraph(by_quark(plain, "plain"), f"Quark's {preset}")
    equalized = equalize(plain.clone(), normalised, per_tensor_weights=True)
    rewrite(equalized, [pooling_as_convolution])
    start = by_quark(equalized, "equalization")
    if "equalization" in methods:
        yield BuiltGraph(start, f"Quark's {preset} and equalized channels")
    if "AdaRound" in methods:
        yield BuiltGraph(by_quark(equalized, "AdaRound"), f"Quark's {preset}, equalized channels and AdaRound")
    if "distillation" in methods:
        images = splits.distillation.pixels(preprocessing)
        if trained := distil(start, equalized, images, preprocessing, progress, f"Making {preset}: distillation"):
            yield BuiltGraph(trained, f"Quark's {preset} and quantization-aware distillation", is_trained=True)
