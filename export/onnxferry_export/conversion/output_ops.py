"""The operators between a graph's last learned layer and its scores."""

from dataclasses import dataclass

import onnx_ir as ir

from onnxferry_export.graph.editing import constant, data_input
from onnxferry_export.graph.head import class_scores, find_head

RESHAPING = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast"})
SQUASHING = frozenset({"Softmax", "Sigmoid", "HardSigmoid"})
ROUNDING = frozenset({"Clip", "Min", "Max", "Round", "Floor", "QuantizeLinear", "DequantizeLinear"})
AFFINE = RESHAPING | {
    *("Add", "Sub", "Mul", "Div", "Neg", "Sum", "Mean", "Concat", "Split", "Slice", "Gather", "Transpose"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool"),
    *("BatchNormalization", "LayerNormalization"),
}
"""With the maxima and the norms, which like the rest put no fixed bounds on the scores."""

_LAYERS = frozenset(
    {"Conv", "Gemm", "MatMul", "Einsum", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
)


@dataclass(frozen=True)
class OutputOps:
    operators: frozenset[str]
    """On every way back from the scores to a layer, or to an operator that gives probabilities."""
    mixes_probabilities: bool
    """Whether such a layer reads probabilities, as one that merges classes does."""

    @classmethod
    def of(cls, model: ir.Model) -> "OutputOps":
        varying = _varying_values(model)
        # What is added to all the scores of a layer alike says nothing of their kind.
        operators, layers = _trace([class_scores(model)] if find_head(model) else list(model.graph.outputs), varying)
        read = [value for layer in layers for value in layer.inputs if value in varying]
        before, _ = _trace(read, varying, through=RESHAPING | ROUNDING | {"Concat", "Transpose"})
        return cls(operators, bool(before & SQUASHING))


def before_squashing(value: ir.Value, op_type: str) -> tuple[ir.Value, bool] | None:
    """What the `op_type` behind `value` reads, and whether rounding or clamping comes between them."""
    is_rounded = False
    while (node := value.producer()) is not None and node.op_type != op_type:
        operands = [each for each in node.inputs if each is not None and constant(each) is None]
        is_rounded |= node.op_type in ROUNDING or node.op_type == "Cast"
        if node.op_type in RESHAPING:
            value = data_input(node)
        elif node.op_type in ROUNDING | {"Mul", "Div"} and len(operands) == 1:
            if any(factor.size > 1 for factor in map(constant, node.inputs) if factor is not None):
                return None
            value = operands[0]
        else:
            return None
    return None if node is None else (data_input(node), is_rounded)


def _varying_values(model: ir.Model) -> set[ir.Value | None]:
    """Those that depend on the image's pixels."""
    varying: set[ir.Value | None] = set(model.graph.inputs)
    for node in model.graph:
        has_branches = any(each.type == ir.AttributeType.GRAPH for each in node.attributes.values())
        if node.op_type not in ("Shape", "Size") and (has_branches or not varying.isdisjoint(node.inputs)):
            varying.update(node.outputs)
    return varying


def _trace(
    values: list[ir.Value | None], varying: set[ir.Value | None], through: frozenset[str] | None = None
) -> tuple[frozenset[str], set[ir.Node]]:
    operators, layers, visited = set(), set(), set()
    while values:
        value = values.pop()
        node = value.producer() if value is not None and value in varying else None
        if node is None or node in visited:
            continue
        visited.add(node)
        if node.op_type in _LAYERS:
            layers.add(node)
            continue
        operators.add("Reciprocal" if node.op_type == "Div" and node.inputs[1] in varying else node.op_type)
        if node.op_type not in SQUASHING | {"LogSoftmax"} and (through is None or node.op_type in through):
            values += node.inputs
    return frozenset(operators), layers
