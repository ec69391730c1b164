"""Write GELU as `x * (1 + erf(x / √2)) * 0.5`. ONNX Runtime fuses that, but not the order that PyTorch exports."""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, constant, consumer, nodes


def fusable_gelu(model: ir.Model) -> bool:
    changed = False
    for erf in nodes(model, "Erf"):
        plus_one = consumer(erf.outputs[0], "Add")
        halving = consumer(plus_one.outputs[0], "Mul") if plus_one else None
        product = consumer(halving.outputs[0], "Mul") if halving else None
        if plus_one is None or halving is None or product is None:
            continue
        half, source = (_other_input(*pair) for pair in ((halving, plus_one), (product, halving)))
        factor = constant(half)
        if factor is not None and np.array_equal(factor, 0.5) and constant(source) is None:
            edit = GraphEditor(model, product)
            edit.replace(product, edit.op("Mul", edit.op("Mul", source, plus_one.outputs[0]), half))
            changed = True
    return changed


def _other_input(node: ir.Node, earlier: ir.Node) -> ir.Value:
    return next(value for value in node.inputs if value is not None and value is not earlier.outputs[0])
