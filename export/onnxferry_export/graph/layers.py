"""A convolution or a linear layer with constant weights, seen the same way by every rewrite."""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import (
    Array,
    GraphEditor,
    attribute,
    attributes,
    constant,
    consumer,
    data_input,
    image_shape,
    name_of,
    nodes,
)


@dataclass(frozen=True)
class Layer:
    node: ir.Node
    weight: Array
    """[outputs, inputs] or [outputs, inputs, height, width], in float64 so that folding adds no error."""
    bias: Array

    @property
    def key(self) -> str:
        """Its output's name, which rewrites keep."""
        return name_of(self.node.outputs[0])

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def is_dense(self) -> bool:
        """Whether every output channel reads every input channel."""
        return bool(attribute(self.node, "group", 1) == 1)

    @property
    def is_depthwise(self) -> bool:
        """Whether each output channel reads only its own input channel."""
        return bool(1 < attribute(self.node, "group", 1) == len(self.weight) and self.weight.shape[1] == 1)

    @property
    def is_padded(self) -> bool:
        return any(attribute(self.node, "pads", ())) or attribute(self.node, "auto_pad", "NOTSET").startswith("SAME")

    @property
    def multiplications(self) -> int:
        """For one image."""
        return self.weight.size * math.prod((image_shape(self.node.outputs[0]) or ())[1:])

    def add_copy(self, edit: GraphEditor, source: ir.Value, weight: Array, bias: Array) -> ir.Value:
        """Add a layer like this one, with other weights."""
        if self.is_conv:
            return edit.op("Conv", source, weight, bias, **attributes(self.node))
        return edit.op("Gemm", source, weight, bias, transB=1)

    def rebuild(self, model: ir.Model, weight: Array, bias: Array, source: ir.Value | None = None) -> ir.Value:
        edit = GraphEditor(model, self.node)
        output = self.add_copy(edit, source or data_input(self.node), weight, bias)
        edit.replace(self.node, output)
        return output


def as_layer(node: ir.Node | None) -> Layer | None:
    if node is None or node.op_type not in ("Conv", "Gemm", "MatMul"):
        return None
    weight = constant(node.inputs[1])
    if weight is None or weight.dtype != np.float32 or weight.ndim != (4 if node.op_type == "Conv" else 2):
        return None
    if node.op_type != "Conv":
        shape = data_input(node).shape
        if attribute(node, "transA") or (node.op_type == "MatMul" and (shape is None or len(shape) != 2)):
            return None
        weight = weight if attribute(node, "transB") else weight.T
    has_bias = len(node.inputs) > 2 and node.inputs[2] is not None
    bias = constant(node.inputs[2]) if has_bias else np.zeros(1)
    if bias is None or bias.shape[:-1] not in ((), (1,)):
        return None
    bias = np.broadcast_to(bias.reshape(-1), len(weight)).astype(float) * attribute(node, "beta", 1.0)
    return Layer(node, weight.astype(float) * attribute(node, "alpha", 1.0), bias)


def layers(model: ir.Model) -> list[Layer]:
    return list(filter(None, map(as_layer, nodes(model, "Conv", "Gemm", "MatMul"))))


def find_stem(model: ir.Model) -> Layer | None:
    """The convolution that alone reads the image."""
    value = model.graph.inputs[0]
    for op_types in (["Cast"], ["Transpose", "Reshape"], ["Sub"]):
        step = consumer(value, *op_types)
        if step is None and op_types != ["Sub"]:
            return None
        value = value if step is None else step.outputs[0]
    layer = as_layer(consumer(value, "Conv"))
    return layer if layer and layer.is_dense else None
