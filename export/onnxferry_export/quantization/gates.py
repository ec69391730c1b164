"""HardSwish and SiLU in a form that runs on integers, and that lets their channels be equalized.

Each is its input times a gate. Here the gate reads that input through a 1x1 depthwise convolution, which can undo any
scale of a channel. A HardSigmoid is then only a clip after a convolution, which an int8 kernel does for nothing.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import (
    Array,
    GraphEditor,
    attribute,
    constant,
    consumer,
    data_input,
    image_shape,
    nodes,
    producer,
)
from onnxferry_export.graph.layers import as_layer

SIGMOID_REACH = 6.25
"""Beyond this, either way, a sigmoid rounds to 0 or 1 in eight bits."""


def split_gates(model: ir.Model) -> bool:
    """The result is exact."""
    changed = False
    for node in nodes(model, "HardSwish", "HardSigmoid", "Sigmoid"):
        source, product = data_input(node), consumer(node.outputs[0], "Mul")
        if len(image_shape(source) or ()) != 3:
            continue
        edit = GraphEditor(model, node)
        if node.op_type == "HardSwish":
            output = edit.op("Mul", source, edit.op("HardSigmoid", _rescalable(edit, source), alpha=1 / 6))
            edit.replace(node, output)
        elif product is not None and source in product.inputs:
            node.replace_input_with(0, _rescalable(edit, source))
            output = product.outputs[0]
        else:
            continue
        # A residual stream can be far wider than the activation that starts it, so each gets scales of its own.
        for user, position in output.uses():
            if user.op_type == "Add":
                user.replace_input_with(position, _rescalable(GraphEditor(model, user), output))
        changed = True
    for node in nodes(model, "HardSigmoid"):
        if layer := as_layer(producer(data_input(node), "Conv", "Gemm")):
            slope, offset = attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)
            line = layer.rebuild(model, slope * layer.weight, slope * layer.bias + offset)
            edit = GraphEditor(model, node)
            edit.replace(node, edit.op("Clip", line, np.array(0.0), np.array(1.0)))
            changed = True
    return changed


def _rescalable(edit: GraphEditor, source: ir.Value) -> ir.Value:
    """A copy, made by a layer."""
    channels = (image_shape(source) or ())[0]
    geometry: dict[str, Any] = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4}
    return edit.op("Conv", source, np.ones((channels, 1, 1, 1)), np.zeros(channels), group=channels, **geometry)


def is_gate(value: ir.Value | None) -> bool:
    """Whether it is a share from 0 to 1."""
    node = None if value is None else value.producer()
    if node is not None and node.op_type == "Clip":
        return [constant(end) for end in node.inputs[1:]] == [0, 1]
    return node is not None and node.op_type == "Sigmoid"


def shut_below(value: ir.Value) -> Array | None:
    """For each channel, the point below which nothing is let through, if `value` feeds only a split gate."""
    users = {user.op_type: user for user in value.consumers()}
    copy = as_layer(users.get("Conv"))
    if len(value.consumers()) != 2 or "Mul" not in users or copy is None or copy.weight[0].size > 1:
        return None
    gate, slope = consumer(copy.node.outputs[0], "Clip", "Sigmoid"), copy.weight.ravel()
    if gate is None or not is_gate(gate.outputs[0]) or gate.outputs[0] not in users["Mul"].inputs or slope.min() <= 0:
        return None
    return np.asarray((-SIGMOID_REACH * (gate.op_type == "Sigmoid") - copy.bias) / slope)
