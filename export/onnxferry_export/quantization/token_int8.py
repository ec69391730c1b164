"""int8 for a model whose weights are mostly in token layers, such as a transformer.

Only those layers' products are in integers. The residual stream, with its few huge values, and the attention stay in
float. Ranges are fixed, so that an image's answer does not depend on the others in its batch.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats, Pixels
from onnxferry_export.graph.attention import Attention, plain_attention
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import (
    ORT_DOMAIN,
    Array,
    GraphEditor,
    attributes,
    clean_up,
    constant,
    data_input,
    name_of,
)
from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.graph.token_layers import TokenLayer, token_layers
from onnxferry_export.quantization.gptq import LEVELS, gptq_round
from onnxferry_export.quantization.smoothing import Smoothing, TokenStatistics, choose_smoothing

_SAMPLED_TOKENS = 1024
_MOST_IMAGES = 48
_FLOAT_SHARES = (0, 1 / 12, 1 / 4)


def is_mostly_token_layers(model: ir.Model) -> bool:
    return sum(each.weight.size for each in token_layers(model)) > 2 * sum(each.weight.size for each in layers(model))


def token_int8_candidates(model: ir.Model, calibration: Pixels) -> Iterator[BuiltGraph]:
    """All the token layers in int8, and then with more and more of the most sensitive left in float."""
    readers = _by_input(model)
    smoothings = {
        name: choose_smoothing(seen, [layer.weight for layer in readers[name]], _layer_norm(readers[name]) is not None)
        for name, seen in _observe(model, list(readers), calibration[:_MOST_IMAGES])
    }
    attention = {each.projections[0]: each for each in plain_attention(model, calibration)}
    worst_first = sorted(smoothings, key=lambda name: -smoothings[name].error)
    for count in sorted({int(share * len(readers)) for share in _FLOAT_SHARES}):
        quantized = model.clone()
        for name, group in _by_input(quantized).items():
            if name not in worst_first[:count]:
                _quantize(quantized, group, smoothings[name], attention)
        in_float = sum(len(readers[name]) for name in worst_first[:count])
        method = "SmoothQuant on its linear layers" + f", {in_float} of them left in float" * bool(count)
        yield BuiltGraph(clean_up(quantized), method)


def _by_input(model: ir.Model) -> dict[str, list[TokenLayer]]:
    groups: dict[str, list[TokenLayer]] = {}
    for layer in token_layers(model):
        groups.setdefault(name_of(data_input(layer.node)), []).append(layer)
    return groups


def _layer_norm(group: list[TokenLayer]) -> ir.Node | None:
    """The one that they read, if its own scale and bias can do the smoothing."""
    node = data_input(group[0].node).producer()
    if node is None or node.op_type != "LayerNormalization":
        return None
    shapes = [np.shape(constant(value)) for value in node.inputs[1:]]  # type: ignore[arg-type]
    return node if shapes == [group[0].weight.shape[1:]] * 2 else None


def _observe(model: ir.Model, names: list[str], images: Pixels) -> Iterator[tuple[str, TokenStatistics]]:
    parts: dict[str, list[tuple[Floats, Floats, Floats]]] = {name: [] for name in names}
    random = np.random.default_rng(0)
    for tensors in intermediate_tensors(model, names, images):
        for name, tensor in tensors.items():
            rows = tensor.reshape(-1, tensor.shape[-1])
            picked = random.permutation(len(rows))[: math.ceil(_SAMPLED_TOKENS / len(images)) * len(tensor)]
            parts[name].append((rows[picked], rows.min(axis=0), rows.max(axis=0)))
    for name in names:
        samples, lows, highs = zip(*parts.pop(name), strict=True)
        yield name, TokenStatistics(np.concatenate(samples), np.min(lows, axis=0), np.max(highs, axis=0))


def _quantize(model: ir.Model, group: list[TokenLayer], smoothing: Smoothing, attention: dict[str, Attention]) -> None:
    edit, source = GraphEditor(model, group[0].node), data_input(group[0].node)
    shift, divisor, tokens = smoothing.shift, smoothing.divisor, smoothing.result
    if norm := _layer_norm(group):
        gain, offset = (np.asarray(constant(value)) for value in norm.inputs[1:])
        source = edit.op(norm.op_type, data_input(norm), gain / divisor, (offset - shift) / divisor, **attributes(norm))
    elif (divisor != 1).any():
        source = edit.op("Mul", source, 1 / divisor)
    step, zero_point = np.array(tokens.step), np.array(tokens.zero_point, np.uint8)
    levels = edit.op("QuantizeLinear", source, step, zero_point)
    parts = {name_of(layer.last.outputs[0]): _rounded(layer, smoothing) for layer in group}
    if fused := next((attention[name] for name in parts if name in attention), None):
        # One node then does the projections and the attention, with no transposes between them.
        weight, steps, bias = (
            np.concatenate(each, -1) for each in zip(*map(parts.pop, fused.projections), strict=True)
        )
        inputs: tuple[Array | None, ...] = weight, bias, step, steps, None, zero_point, np.zeros(len(steps), np.int8)
        merge = next(node for node in model.graph if node.outputs[0].name == fused.output)
        edit.replace(merge, edit.op("QAttention", levels, *inputs, domain=ORT_DOMAIN, num_heads=fused.heads))
    for layer in (layer for layer in group if layer.last.outputs[0].name in parts):
        weight, steps, bias = parts[name_of(layer.last.outputs[0])]
        inputs = weight, step, steps, zero_point, np.zeros(len(steps), np.int8), bias
        # ONNX Runtime makes this node from standard ones too, but then leaves the bias to a slow Add.
        edit.replace(layer.last, edit.op("MatMulIntegerToFloat", levels, *inputs, domain=ORT_DOMAIN))


def _rounded(layer: TokenLayer, smoothing: Smoothing) -> tuple[Array, Array, Array]:
    """Its [inputs, outputs] weight in int8, each output's step, and its bias."""
    weight, bias = layer.weight * smoothing.divisor, layer.bias + layer.weight @ smoothing.shift
    weight, bias = gptq_round(replace(layer, weight=weight, bias=bias), smoothing.result.sample[..., None])
    steps = np.abs(weight).max(axis=1) / LEVELS + 1e-30
    return (weight.T / steps).round().astype(np.int8), steps, bias
