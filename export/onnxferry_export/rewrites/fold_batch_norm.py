"""Turn a batch norm in front of an unpadded layer into that layer's weights.

onnxscript's optimiser folds the usual kind, which follows its layer. This is the other kind.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import attribute, constant, consumer, data_input, nodes
from onnxferry_export.graph.layers import as_layer
from onnxferry_export.rewrites.fold_normalisation import fold_affine


def fold_batch_norm(model: ir.Model) -> bool:
    changed = False
    for node in nodes(model, "BatchNormalization"):
        layer = as_layer(consumer(node.outputs[0], "Conv", "Gemm"))
        gamma, beta, mean, variance = map(constant, node.inputs[1:])
        if layer is None or not layer.is_dense or layer.is_padded or attribute(node, "training_mode"):
            continue
        if gamma is None or beta is None or mean is None or variance is None:
            continue
        scale = gamma / np.sqrt(variance.astype(float) + attribute(node, "epsilon", 1e-5))
        fold_affine(model, layer, data_input(node), scale, beta - mean * scale)
        changed = True
    return changed
