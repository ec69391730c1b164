"""Count the work that a graph does, and estimate its speed from that.

A timing would let the machine's load decide which file is written and which is run. These counts never vary.
"""

import math
from collections import Counter
from dataclasses import dataclass

import onnx_ir as ir

from onnxferry_export.graph.editing import attribute, constant, data_input

_INTEGER_LAYERS = ("MatMulIntegerToFloat", "QAttention")
_LAYERS = ("Conv", "Gemm", "MatMul", *_INTEGER_LAYERS)
_LAYOUT = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Shape")
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_FUSED = ("Relu", "Clip", "Constant")
_WITH_INT8_KERNEL = ("Add", "Mul", "Concat", "GlobalAveragePool", "AveragePool", "MaxPool", "Sigmoid")

NANOSECONDS = {
    "conversions": (0, 190),
    "converted values": (0.29, 0.17),
    "float depthwise products": (0.035, 0.024),
    "float nodes": (900, 13),
    "float outputs": (0.16, 0.021),
    "float products": (0.0046, 0.0045),
    "float values": (0.048, 0.024),
    "float weights": (0.032, 0.0012),
    "int8 nodes": (940, 0),
    "int8 outputs": (0.18, 0.095),
    "int8 products": (0.0011, 0.001),
    "int8 values": (0.017, 0.016),
    "int8 weights": (0.013, 0.0005),
    "layout nodes": (230, 80),
}
"""What each unit of work costs on a CPU with VNNI, for one image and in a batch, fitted to timings of 26 networks.

`benchmarks/figures/cost_model.py` checks them, and makes such a fit.
"""

_PRODUCTS_THAT_FILL_A_GPU = 1e9
_GAIN_ON_A_FULL_GPU = 1.5


@dataclass(frozen=True)
class Work:
    counts: Counter[str]
    """For one image."""

    @classmethod
    def of(cls, model: ir.Model) -> "Work":
        counts = Counter[str]()
        for node in model.graph:
            if node.op_type not in _FUSED and not all(map(_is_weight, node.inputs)):
                counts.update(_work_of(node))
        return cls(counts)

    @property
    def products(self) -> int:
        return sum(count for name, count in self.counts.items() if name.endswith("products"))

    def gain_on_cpu(self, original: "Work") -> tuple[float, float]:
        """How many times as fast as `original` this should be, on one image and in batches."""
        one, many = (original._nanoseconds(case) / self._nanoseconds(case) for case in (0, 1))
        return round(one, 2), round(many, 2)

    def gain_on_accelerator(self) -> tuple[float, float]:
        """The same for a narrower type on a GPU or an NPU, where one small image is mostly overhead."""
        return _GAIN_ON_A_FULL_GPU if self.products >= _PRODUCTS_THAT_FILL_A_GPU else 1.0, _GAIN_ON_A_FULL_GPU

    def int8_share(self, unit: str) -> float:
        """Of the layers' `weights` or `products`."""
        return self.counts[f"int8 {unit}"] / max(1, self.counts[f"int8 {unit}"] + self.counts[f"float {unit}"])

    def _nanoseconds(self, case: int) -> float:
        return 1 + sum(self.counts[name] * costs[case] for name, costs in NANOSECONDS.items())


def _work_of(node: ir.Node) -> dict[str, int]:
    output, kind = node.outputs[0], "int8" if _is_int8(node) else "float"
    if node.op_type in _LAYOUT:
        return {"layout nodes": 1}
    if node.op_type in _CONVERSIONS:
        beside = [data_input(node).producer()] if node.op_type == "QuantizeLinear" else output.consumers()
        is_fused = all(each is not None and (_is_int8(each) or each.op_type in _CONVERSIONS) for each in beside)
        return {} if is_fused else {"conversions": 1, "converted values": _size(output)}
    if node.op_type not in _LAYERS:
        return {f"{kind} nodes": 1, f"{kind} values": max(_size(node.inputs[0]), _size(output))}
    weight = node.inputs[1]
    shape = _dimensions(weight)
    if node.op_type == "QAttention":
        tokens = _dimensions(output)[1]
        projections = {"int8 products": tokens * math.prod(shape), "int8 weights": math.prod(shape), "int8 nodes": 1}
        return projections | {"int8 outputs": 3 * _size(output), "float products": 2 * tokens * _size(output)}
    if node.op_type == "Conv":
        reads, is_depthwise = math.prod(shape[1:]), shape[1] == 1 and attribute(node, "group", 1) > 1
    else:
        reads, is_depthwise = _dimensions(data_input(node))[-1], False
    return {
        f"{kind} nodes": 1,
        f"{kind} {'depthwise ' * is_depthwise}products": reads * _size(output),
        f"{kind} outputs": _size(output),
        f"{kind} weights": math.prod(shape) * _is_weight(weight),
    }


def _dimensions(value: ir.Value | None) -> list[int]:
    """With 1 for any that is free or unknown."""
    shape = value.shape if value is not None and value.shape is not None else (1, 1)
    return [size if isinstance(size, int) else 1 for size in shape]


def _size(value: ir.Value | None) -> int:
    return math.prod(_dimensions(value))


def _is_weight(value: ir.Value | None) -> bool:
    node = None if value is None else value.producer()
    is_stored_in_int8 = node is not None and node.op_type == "DequantizeLinear" and _is_weight(node.inputs[0])
    return value is None or constant(value) is not None or is_stored_in_int8


def _is_int8(node: ir.Node) -> bool:
    """Whether ONNX Runtime runs it on integers: it has such a kernel, and all that it reads is dequantized."""
    if node.op_type in _INTEGER_LAYERS:
        return True
    makers = [each.producer() for each in node.inputs[:2] if each is not None and each.dtype == ir.DataType.FLOAT]
    has_kernel = node.op_type in (*_LAYERS, *_WITH_INT8_KERNEL, *_LAYOUT, *_FUSED)
    return (
        has_kernel and bool(makers) and all(each is not None and each.op_type == "DequantizeLinear" for each in makers)
    )
