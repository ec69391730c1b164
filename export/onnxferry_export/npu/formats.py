"""The Ryzen AI NPU's number formats, and what AMD's documents for Ryzen AI 1.8 require of a file in each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import ORT_DOMAIN, constant, data_input, nodes

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"

_CONV_ATTRIBUTES = {"kernel_shape", "strides", "pads", "dilations", "group"}  # Without one, the compiler aborts.

# From AMD's table of supported operators.
_IN_EVERY_FORMAT = f"""
    Add AveragePool BatchNormalization Clip Concat Constant ConstantOfShape Conv DepthToSpace Div Expand Flatten Gelu
    Gemm GlobalAveragePool GlobalMaxPool GroupNormalization Identity InstanceNormalization LeakyRelu MatMul Max MaxPool
    Min Mul Pad Reciprocal ReduceMax Relu Reshape Shape Slice Softmax Sqrt Squeeze Sub Transpose Unsqueeze Upsample
    {QUANTIZE} {DEQUANTIZE}
"""
_IN_XINT8 = """
    Abs And ArgMax ArgMin BitShift Cast Ceil Celu CumSum Elu Equal Erf Floor Greater GreaterOrEqual HardSwish
    LayerNormalization Less LessOrEqual Log Neg Or Pow Range ReduceMean ReduceMin ReduceSum Resize Round Shrink Sign
    Softsign Tanh ThresholdedRelu Tile TopK Where
"""
_IN_A8W8 = "ConvTranspose Cos HardSigmoid HardSwish ReduceMean ReduceMin ReduceSum Resize Sigmoid Sin"
_IN_A16W8 = "ConvTranspose Cos Elu Exp GatherElements Sigmoid Sin Split Tanh TopK Where"
# The table omits these. Quark writes the first for XINT8, and AMD lists A16W8 for transformers, which need the rest.
_FROM_QUARK, _OF_TRANSFORMERS = "HardSigmoid", "Erf Gather LayerNormalization ReduceMean"


@dataclass(frozen=True)
class NpuFormat:
    kind: str
    preset: str
    """Quark's name for it."""
    operators: frozenset[str]
    activations: str
    biases: str
    has_power_of_two_scales: bool = False


def _operators(*lists: str) -> frozenset[str]:
    return frozenset(" ".join([_IN_EVERY_FORMAT, *lists]).split())


XINT8 = NpuFormat("npu", "XINT8", _operators(_IN_XINT8, _FROM_QUARK), "int8", "int8", True)
A8W8 = NpuFormat("npu-a8w8", "A8W8", _operators(_IN_A8W8), "int8", "int32")
A16W8 = NpuFormat("npu-a16w8", "A16W8", _operators(_IN_A16W8, _OF_TRANSFORMERS), "int16", "int32")
FORMATS = (XINT8, A8W8, A16W8)


def refused_operators(quantized: ir.Model, npu_format: NpuFormat) -> str | None:
    """Judged after Quark, which rewrites some that the NPU lacks."""
    refused = sorted({node.op_type for node in quantized.graph} - npu_format.operators)
    return f"the NPU does not take its {' and '.join(refused)} operators in {npu_format.preset}" if refused else None


def broken_rules(quantized: ir.Model, npu_format: NpuFormat) -> list[str]:
    """A file that breaks one can stay on the NPU and give wrong answers."""
    return list(dict.fromkeys(_broken_rules(quantized, npu_format)))


def _broken_rules(model: ir.Model, wanted: NpuFormat) -> Iterator[str]:
    shape = model.graph.inputs[0].shape
    if shape is None or not shape.is_static() or shape[0] != 1:
        yield "its input is not one image of a fixed size"
    for node in model.graph:
        # Quark writes ONNX Runtime's own Quantize nodes for the later formats. Phoenix leaves those to the CPU.
        if node.domain and (node.domain != ORT_DOMAIN or wanted is XINT8):
            yield f"its {node.op_type} is not a standard operator"
        if node.op_type in (QUANTIZE, DEQUANTIZE):
            yield from _broken_by_quantizer(node, wanted)
    for node in nodes(model, "Conv", "Gemm"):
        if node.op_type == "Conv" and _CONV_ATTRIBUTES - node.attributes.keys():
            yield "a convolution leaves an attribute to its default"
        sources = [value.producer() for value in node.inputs if value is not None]
        if any(source is None or source.op_type != DEQUANTIZE for source in sources):
            yield "a layer is left in float"
            continue
        for source, dtype in zip(filter(None, sources[1:]), ("int8", wanted.biases), strict=False):
            levels, zero_point = constant(data_input(source)), constant(source.inputs[-1])
            if levels is not None and (levels.dtype != dtype or np.any(zero_point if len(source.inputs) > 2 else 0)):
                yield f"its weights are not symmetric int8 with {wanted.biases} biases"


def _broken_by_quantizer(node: ir.Node, wanted: NpuFormat) -> Iterator[str]:
    scale, zero_point = (*map(constant, node.inputs[1:]), None)[:2]
    if scale is None or scale.size != 1 or not 0 < scale.item() < np.inf:
        yield "a tensor does not have one fixed scale"
    elif wanted.has_power_of_two_scales and np.frexp(scale.item())[0] != 0.5:
        yield "a scale is not a power of two"
    if node.op_type == QUANTIZE:
        # AMD's own files store the same levels either way: signed, or unsigned around the middle.
        middles = {wanted.activations: 0, f"u{wanted.activations}": np.iinfo(wanted.activations).max + 1}
        if zero_point is None or (zero_point != middles.get(zero_point.dtype.name)).any():
            yield f"its activations are not symmetric {wanted.activations}"
