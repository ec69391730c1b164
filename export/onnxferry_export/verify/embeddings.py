"""Find the features that a graph's last layer reads, and check that they are the original's."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from onnxferry.arrays import Floats, Pixels
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.embedding_file import unit_length
from onnxferry.model.metadata import Features
from onnxferry.model.probes import probe_error
from onnxferry_export.conversion.capture import ScoreModule
from onnxferry_export.graph.editing import name_of
from onnxferry_export.graph.head import features_before_head
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.verify.parity import TOLERANCE

LEAST_COSINE = 0.98
"""On average, between a smaller file's embeddings and those of `model.onnx`."""


def embeddings_of(model: ir.Model, inputs: Any) -> tuple[Features, Floats] | None:
    """`inputs` are as the graph takes them."""
    if (value := features_before_head(model)) is None:
        return None
    name = name_of(value)
    found = np.concatenate([tensors[name] for tensors in intermediate_tensors(model, [name], inputs)])
    is_matrix = found.dtype == np.float32 and found.ndim == 2 and len(found) == len(inputs)
    return (Features(name, found.shape[1]), found) if is_matrix else None


def is_a_layers_input(features: Floats, original: ScoreModule, normalised: Floats) -> bool:
    """Exact rewrites may merge the last layers, so the input of any will do."""
    errors = []

    def compare(_layer: object, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], torch.Tensor) and inputs[0].numel() == features.size:
            errors.append(probe_error(features, inputs[0].reshape(features.shape).numpy(), float(np.ptp(features))))

    with ExitStack() as hooks:
        for layer in (each for each in original.modules() if not isinstance(each, torch.jit.ScriptModule)):
            hooks.enter_context(layer.register_forward_pre_hook(compare))
        original.scores(normalised)
    return min(errors, default=np.inf) <= TOLERANCE


def matching_features(
    model: ir.Model, images: Pixels, expected: Floats, normalised_by: Preprocessing | None
) -> Features | None:
    """Those of a smaller file, if they can be mixed with the `expected` ones."""
    found = embeddings_of(model, normalised_by.normalise(images) if normalised_by else images)
    if found is None or found[1].shape != expected.shape:
        return None
    cosines = (unit_length(found[1]) * unit_length(expected)).sum(axis=1)
    return found[0] if cosines.mean() >= LEAST_COSINE else None
