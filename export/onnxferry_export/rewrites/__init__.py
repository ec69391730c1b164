"""Rewrites that keep a graph's outputs and help on every device, one a file. Each says whether it changed the graph."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxferry_export.graph.editing import clean_up
from onnxferry_export.rewrites.class_token_only import class_token_only
from onnxferry_export.rewrites.collapse_linear import collapse_linear
from onnxferry_export.rewrites.explicit_convolutions import explicit_convolutions
from onnxferry_export.rewrites.fold_batch_norm import fold_batch_norm
from onnxferry_export.rewrites.fold_layer_scale import fold_layer_scale
from onnxferry_export.rewrites.fold_normalisation import fold_normalisation
from onnxferry_export.rewrites.fusable_gelu import fusable_gelu
from onnxferry_export.rewrites.global_pooling import global_pooling
from onnxferry_export.rewrites.static_reshapes import direct_transposes, static_reshapes

Rewrite = Callable[[ir.Model], bool]

EXACT: list[Rewrite] = [
    explicit_convolutions,
    global_pooling,
    fold_batch_norm,
    fold_normalisation,
    collapse_linear,
    static_reshapes,
    direct_transposes,
    fusable_gelu,
    fold_layer_scale,
    class_token_only,
]


def rewrite(model: ir.Model, rewrites: Sequence[Rewrite]) -> ir.Model:
    """Apply each rewrite in turn, until it finds nothing more."""
    for step in rewrites:
        while step(model):
            clean_up(model)
    return model
