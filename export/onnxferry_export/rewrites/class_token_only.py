"""Where the head reads one token, compute the last block for that token alone. Its keys and values still need all."""

import math

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, attribute, attributes, constant, data_input, nodes

_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Erf", "Tanh", "Sigmoid", "Relu", "Pow")
_ALONG_ONE_AXIS = ("LayerNormalization", "Softmax")

Axes = list[int | None]
"""For each input of a node, the axis that runs over the tokens; None if the input is needed whole."""


def class_token_only(model: ir.Model) -> bool:
    for pick in nodes(model, "Gather"):
        index, tokens = constant(pick.inputs[1]), data_input(pick)
        sizes, axis = _sizes(tokens), attribute(pick, "axis", 0)
        if index is None or index.ndim or sizes is None or not 0 < axis < len(sizes) - 1 or sizes[axis] == 1:
            continue
        narrowable = _narrowable(model, pick, axis)
        if any(node.op_type == "MatMul" for node in narrowable):
            edit = GraphEditor(model, pick)
            token = _Narrower(edit, narrowable, int(index) % sizes[axis]).one_token(tokens, axis)
            edit.replace(pick, edit.op("Gather", token, np.array(0), axis=axis))
            return True
    return False


def _narrowable(model: ir.Model, pick: ir.Node, axis: int) -> dict[ir.Node, Axes]:
    """The nodes that treat each token by itself, and whose other tokens nothing needs."""
    found: dict[ir.Node, Axes] = {pick: [axis, None]}
    for node in reversed(model.graph):
        output = node.outputs[0]
        wanted = {found[user][position] if user in found else None for user, position in output.uses()}
        if len(node.outputs) == len(wanted) == 1 and not output.is_graph_output():
            token_axis = wanted.pop()
            if token_axis is not None and (axes := _input_axes(node, token_axis)):
                found[node] = axes
    return found


def _input_axes(node: ir.Node, axis: int) -> Axes | None:
    inputs, after = [_sizes(value) for value in node.inputs], _sizes(node.outputs[0])
    before, rest = inputs[0], [None] * (len(inputs) - 1)
    if after is None or before is None or None in inputs:
        return None
    if node.op_type in _ELEMENTWISE:
        places = [(sizes, axis + len(sizes) - len(after)) for sizes in inputs if sizes is not None]
        return [place if place >= 0 and sizes[place] != 1 else None for sizes, place in places]
    if node.op_type in _ALONG_ONE_AXIS and axis < attribute(node, "axis", -1) % len(after):
        return [axis, *rest]
    if node.op_type == "MatMul" and len(before) == len(after):
        is_shared_weight = len(inputs[1] or ()) == 2 and axis < len(after) - 1
        return [axis, None] if is_shared_weight or axis == len(after) - 2 else None
    if node.op_type == "Transpose" and attribute(node, "perm"):
        return [attribute(node, "perm")[axis]]
    if node.op_type == "Reshape" and before[: axis + 1] == after[: axis + 1] and math.prod(after[1:]) > 0:
        return [axis, None]
    return None


class _Narrower:
    def __init__(self, edit: GraphEditor, narrowable: dict[ir.Node, Axes], token: int) -> None:
        self._edit, self._narrowable, self._token = edit, narrowable, token
        self._made: dict[tuple[ir.Value, int], ir.Value] = {}

    def one_token(self, value: ir.Value, axis: int) -> ir.Value:
        if (value, axis) not in self._made:
            self._made[value, axis] = self._make(value, axis)
        return self._made[value, axis]

    def _make(self, value: ir.Value, axis: int) -> ir.Value:
        node = value.producer()
        if node is None or node not in self._narrowable:
            return self._edit.op("Slice", value, *np.array([[self._token], [self._token + 1], [axis]]))
        inputs = [
            each if its_axis is None else self.one_token(each, its_axis)
            for each, its_axis in zip(filter(None, node.inputs), self._narrowable[node], strict=True)
        ]
        if node.op_type == "Reshape":
            return self._edit.reshape(
                inputs[0], [1 if at == axis else size for at, size in enumerate(_sizes(value) or ())]
            )
        return self._edit.op(node.op_type, *inputs, **attributes(node))


def _sizes(value: ir.Value | None) -> list[int] | None:
    """With -1 for the batch. None if any other is unknown."""
    if value is None or value.shape is None:
        return None
    sizes = [size if isinstance(size, int) else -1 for size in value.shape]
    return None if -1 in sizes[1:] else sizes
