"""The operators that the Ryzen AI NPU takes."""

import onnx_ir as ir

# Those marked for XINT8 in AMD's table of supported operators for Ryzen AI 1.8.
NPU_OPERATORS = frozenset(
    """
    Abs Add And ArgMax ArgMin AveragePool BatchNormalization BitShift Cast Ceil Celu Clip Concat Constant
    ConstantOfShape Conv CumSum DepthToSpace Div Elu Equal Erf Expand Flatten Floor Gemm GlobalAveragePool
    GlobalMaxPool Greater GreaterOrEqual HardSwish Identity InstanceNormalization LayerNormalization LeakyRelu
    Less LessOrEqual Log MatMul Max MaxPool Min Mul Neg Or Pad Pow Range Reciprocal ReduceMax ReduceMean
    ReduceMin ReduceSum Relu Reshape Resize Round Shape Shrink Sign Slice Softmax Softsign Sqrt Squeeze Sub
    Tanh ThresholdedRelu Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)


def refused_operators(single_image: ir.Model) -> str | None:
    refused = sorted({node.op_type for node in single_image.graph} - NPU_OPERATORS)
    return f"the NPU does not take its {' and '.join(refused)} operators" if refused else None
