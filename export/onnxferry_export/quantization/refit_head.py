"""Refit the last linear layer, so that it undoes what it can of the error that reaches it.

It is a ridge regression from the changed features to the original logits, so it needs no labels.
"""

import numpy as np
import onnx_ir as ir

from onnxferry_export.graph.editing import Array
from onnxferry_export.graph.layers import Layer

_RIDGE = 0.6


def refit_head(model: ir.Model, head: Layer, features: Array, wanted: Array) -> None:
    """`features` is what `head` now reads for some images, and `wanted` the logits that they should give."""
    errors = wanted - (features @ head.weight.T + head.bias)
    mean_feature, mean_error = features.mean(axis=0), errors.mean(axis=0)
    centred, errors = features - mean_feature, errors - mean_error
    ridge = _RIDGE * centred.var(axis=0).sum() + 1e-12
    # Whichever of the two equivalent systems is the smaller.
    if len(centred) < centred.shape[1]:
        change = centred.T @ np.linalg.solve(centred @ centred.T + ridge * np.eye(len(centred)), errors)
    else:
        change = np.linalg.solve(centred.T @ centred + ridge * np.eye(centred.shape[1]), centred.T @ errors)
    head.rebuild(model, head.weight + change.T, head.bias + mean_error - mean_feature @ change)
