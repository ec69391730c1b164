"""Write a mean over height and width as GlobalAveragePool, which has int8 and NPU kernels."""

import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, attribute, data_input, nodes


def global_pooling(model: ir.Model) -> bool:
    changed = False
    for node in nodes(model, "ReduceMean"):
        source = data_input(node)
        axes = sorted(axis % 4 for axis in attribute(node, "axes", ()))
        if source.shape is None or len(source.shape) != 4 or axes != [2, 3]:
            continue
        edit = GraphEditor(model, node)
        pooled = edit.op("GlobalAveragePool", source)
        edit.replace(node, pooled if attribute(node, "keepdims", 1) else edit.op("Flatten", pooled))
        changed = True
    return changed
