"""Swap a ReLU and the max pool after it. The result is the same.

Between a float layer and an int8 one, the ReLU then stops ONNX Runtime from moving the quantization
above the pool, where the pool would run on a kernel that is many times slower.
"""

import onnx_ir as ir

from onnxferry_export.graph.editing import GraphEditor, attributes, consumer, data_input


def pool_before_relu(model: ir.Model, layer: ir.Node) -> bool:
    relu = consumer(layer.outputs[0], "Relu")
    pool = consumer(relu.outputs[0], "MaxPool") if relu is not None else None
    if relu is None or pool is None or len(pool.outputs) > 1:
        return False
    edit = GraphEditor(model, pool)
    edit.replace(pool, edit.op("Relu", edit.op("MaxPool", data_input(relu), **attributes(pool))))
    return True
