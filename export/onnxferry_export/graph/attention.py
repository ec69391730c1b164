"""Find plain self-attention, however an exporter has laid out its heads."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from scipy import special

from onnxferry.arrays import Pixels
from onnxferry_export.graph.editing import Array, constant, consumer, data_input, image_shape, name_of, nodes, producer
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.graph.token_layers import token_layers

_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Attention:
    projections: tuple[str, ...]
    """The outputs of the layers that give the queries, the keys and the values: one layer, or three."""
    heads: int
    output: str
    """With the heads side by side again."""


def plain_attention(model: ir.Model, images: Pixels) -> list[Attention]:
    """Those whose results show that they have no mask, position bias or other twist."""
    found = list(_likely(model))
    names = sorted({name for each in found for name in (*each.projections, each.output)})
    seen = next(intermediate_tensors(model, names, images[:1])) if found else {}
    return [each for each in found if _is_plain(each, seen)]


def _likely(model: ir.Model) -> Iterator[Attention]:
    inputs = {layer.last.outputs[0]: data_input(layer.node) for layer in token_layers(model)}

    def projection(value: ir.Value | None) -> ir.Value | None:
        while value is not None and value not in inputs and (node := value.producer()) is not None:
            value = next((each for each in node.inputs if each is not None and constant(each) is None), None)
        return value if value in inputs else None

    for softmax in nodes(model, "Softmax"):
        scaling = producer(data_input(softmax), "Mul", "Div")
        scores, mixing = producer(data_input(scaling or softmax), "MatMul"), consumer(softmax.outputs[0], "MatMul")
        transpose = mixing and consumer(mixing.outputs[0], "Transpose")
        merge, shape = transpose and consumer(transpose.outputs[0], "Reshape"), image_shape(softmax.outputs[0])
        if scores is None or mixing is None or merge is None or shape is None or len(shape) != 3:
            continue
        sources = [value for value in map(projection, (*scores.inputs, mixing.inputs[1])) if value is not None]
        if len(sources) == 3 and len({inputs[value] for value in sources}) == 1:
            yield Attention(tuple(dict.fromkeys(map(name_of, sources))), shape[0], name_of(merge.outputs[0]))


def _is_plain(attention: Attention, seen: dict[str, Array]) -> bool:
    actual, parts = seen[attention.output], [seen[name] for name in attention.projections]
    if actual.ndim != 3 or any(part.shape != (*actual.shape[:2], 3 * actual.shape[2] // len(parts)) for part in parts):
        return False
    packed = np.concatenate(parts, axis=-1).reshape(*actual.shape[:2], 3, attention.heads, -1)
    queries, keys, values = packed.transpose(2, 0, 3, 1, 4)
    weights = special.softmax(queries @ keys.swapaxes(-1, -2) / np.sqrt(queries.shape[-1]), axis=-1)
    expected = (weights @ values).swapaxes(1, 2).reshape(actual.shape)
    return bool(np.abs(expected - actual).max() <= _TOLERANCE * np.abs(actual).max())
