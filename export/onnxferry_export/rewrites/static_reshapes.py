"""Take the shape arithmetic out of attention, where only the batch's size is free."""

import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, attribute, constant, data_input, nodes, producer


def static_reshapes(model: ir.Model) -> bool:
    changed = False
    for node in nodes(model, "Reshape"):
        shape = node.outputs[0].shape
        sizes = [size if isinstance(size, int) else -1 for size in shape or ()]
        if constant(node.inputs[1]) is None and sizes.count(-1) == 1 and 0 not in sizes:
            edit = GraphEditor(model, node)
            edit.replace(node, edit.reshape(data_input(node), sizes))
            changed = True
    return changed


def direct_transposes(model: ir.Model) -> bool:
    """PyTorch swaps the keys' last two axes by way of a three-axis view, which hides the swap from the MatMul."""
    changed = False
    for node in nodes(model, "Reshape"):
        swap = producer(data_input(node), "Transpose")
        view = producer(data_input(swap), "Reshape") if swap and attribute(swap, "perm") == [0, 2, 1] else None
        if view is None:
            continue
        before, viewed, after = (value.shape for value in (data_input(view), view.outputs[0], node.outputs[0]))
        if before is None or viewed is None or after is None or len(before) < 3:
            continue
        order = [*range(len(before) - 2), len(before) - 1, len(before) - 2]
        is_swap = list(after) == [before[axis] for axis in order] and list(viewed[1:]) == list(before[-2:])
        if is_swap and all(isinstance(size, int) for size in before[1:]):
            edit = GraphEditor(model, node)
            edit.replace(node, edit.op("Transpose", data_input(view), perm=order))
            changed = True
    return changed
