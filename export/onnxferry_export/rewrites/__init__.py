"""Graph rewrites, one a file. Each matches a pattern in any graph, and says whether it changed one.

Those in `EXACT` keep the outputs and help on every device, so they go into `model.onnx`. The others
shape the int8 file for CPUs, and `onnxferry_export.int8` applies them.
"""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnxferry_export.graph import tidy
from onnxferry_export.rewrites.collapse_linear import collapse_linear
from onnxferry_export.rewrites.explicit_convolutions import explicit_convolutions
from onnxferry_export.rewrites.fold_batch_norm import fold_batch_norm
from onnxferry_export.rewrites.fold_normalisation import fold_normalisation
from onnxferry_export.rewrites.global_pooling import global_pooling

Rewrite = Callable[[ir.Model], bool]

EXACT: list[Rewrite] = [
    explicit_convolutions,
    global_pooling,
    fold_batch_norm,
    fold_normalisation,
    collapse_linear,
]


def rewrite(model: ir.Model, rewrites: Sequence[Rewrite]) -> ir.Model:
    """Apply each rewrite in turn, until it finds nothing more."""
    for step in rewrites:
        while step(model):
            tidy(model)
    return model
