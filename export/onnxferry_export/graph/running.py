"""Run a graph that is not a model file yet, and look at the tensors inside it."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.arrays import Floats, Pixels
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.folder import INPUT, classifier_signature
from onnxferry.model.variants import PIXELS, Variant
from onnxferry.providers.engines.cpu import CpuEngine, chunk_size
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.ort import emulate_int8, open_session, session_options
from onnxferry_export.graph.editing import Array, name_of, to_bytes, to_proto
from onnxferry_export.graph.head import up_to_features

Runner = Callable[[Pixels], Floats]


def cpu_runner(content: bytes, image_size: tuple[int, int]) -> Runner:
    """The runtime's own CPU engine, so that gates measure what users will run."""
    engine = CpuEngine(content, classifier_signature(image_size), usable_cpus(), pool_size=1)
    return lambda batch: engine.run((batch,))[0]


def variant_runner(variant: Variant, content: bytes, preprocessing: Preprocessing) -> Runner:
    if variant.input == PIXELS:
        return cpu_runner(content, preprocessing.size)
    options = session_options(usable_cpus())
    emulate_int8(options)
    session = open_session(content, options)
    return lambda batch: np.concatenate(
        [session.run(None, {INPUT: image[None]})[0] for image in preprocessing.normalise(batch)]
    )


def activations(model: ir.Model) -> list[str]:
    """The names of the float tensors that the graph computes."""
    return [name_of(value) for node in model.graph for value in node.outputs if value.dtype == ir.DataType.FLOAT]


def intermediate_tensors(model: ir.Model, names: Sequence[str], images: Array) -> Iterator[dict[str, Array]]:
    """The named tensors, for a few images at a time. The images are as the graph takes them."""
    proto = to_proto(model)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(proto.SerializeToString(), session_options(usable_cpus()))
    fixed = proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value
    size = fixed or chunk_size(math.prod(sorted(images.shape[1:])[1:]))
    for start in range(0, len(images), size):
        yield dict(zip(names, session.run(names, {INPUT: images[start : start + size]}), strict=True))


def head_features(model: ir.Model, images: Pixels) -> Floats:
    """What the last layer reads, for each image."""
    return cpu_runner(to_bytes(up_to_features(model)), (images.shape[1], images.shape[2]))(images)


def activation_ranges(model: ir.Model, images: Pixels) -> dict[str, Array]:
    """Each activation's [observations, 2] lowest and highest values, an image at a time where it can be told."""
    seen: dict[str, list[Array]] = {name: [] for name in activations(model)}
    for tensors in intermediate_tensors(model, list(seen), images):
        for name, tensor in tensors.items():
            rows = tensor.reshape(len(tensor) if tensor.ndim else 1, -1) if tensor.size else np.zeros((1, 1))
            seen[name].append(np.stack([rows.min(axis=1), rows.max(axis=1)], axis=1))
    return {name: np.concatenate(parts) for name, parts in seen.items()}
