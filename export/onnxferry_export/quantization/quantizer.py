"""ONNX Runtime's quantizer, with the settings that make its files fast and right on every CPU."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxruntime import quantization

from onnxferry.arrays import Pixels
from onnxferry_export.errors import quietly
from onnxferry_export.graph.editing import Array, clean_up, constant, consumer, name_of, to_proto
from onnxferry_export.graph.feeds import Feeds
from onnxferry_export.quantization.gates import SIGMOID_REACH, shut_below
from onnxferry_export.quantization.raw_pixels import raw_pixel_readers, requantize_pixels

QUANTIZED_OPS = (
    *("Conv", "Gemm", "MatMul", "Add", "Mul", "Concat", "GlobalAveragePool", "AveragePool", "MaxPool"),
    *("Relu", "Clip", "Sigmoid", "Reshape", "Transpose", "Flatten"),
)

Ranges = Mapping[str, tuple[float, float]]


def ranges_from(model: ir.Model, activation_ranges: Mapping[str, Array], quantile: float) -> Ranges:
    """Ranges that hold the activations of that share of the images, and clip the rest."""
    ranges = {
        name: (float(np.quantile(seen[:, 0], 1 - quantile)), float(np.quantile(seen[:, 1], quantile)))
        for name, seen in activation_ranges.items()
    }
    # No levels are spent where the activation that follows is flat.
    for value in (node.outputs[0] for node in model.graph if node.outputs[0].name in ranges):
        low, high = _useful_range(value)
        seen_low, seen_high = ranges[name_of(value)]
        ranges[name_of(value)] = max(low, seen_low), max(low, min(high, seen_high))
    return ranges


def _useful_range(value: ir.Value) -> tuple[float, float]:
    while (layout := consumer(value, "Transpose", "Reshape")) is not None:
        value = layout.outputs[0]
    if consumer(value, "Sigmoid") is not None:
        return -SIGMOID_REACH, SIGMOID_REACH
    lowest = shut_below(value)
    return -np.inf if lowest is None else float(lowest.min()), np.inf


def quantize(model: ir.Model, ranges: Ranges, float_nodes: Collection[str], images: Pixels) -> ir.Model:
    overrides: dict[str, Any] = {
        name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()
    }
    for reader in raw_pixel_readers(model):
        scale, zero_point = map(constant, reader.inputs[1:])
        overrides[name_of(reader.outputs[0])] = [{"scale": scale, "zero_point": zero_point}]
    with tempfile.TemporaryDirectory() as folder, quietly():
        quantization.quantize_static(
            to_proto(model),
            Path(folder, "int8.onnx"),
            Feeds([{"image": images[:1]}]),  # It insists on calibrating, although it is given every range.
            op_types_to_quantize=list(QUANTIZED_OPS),
            nodes_to_exclude=list(float_nodes),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            # With 8-bit weights, x86 CPUs that lack VNNI saturate and give wrong answers.
            reduce_range=True,
            extra_options={"TensorQuantOverrides": overrides, "OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        quantized = ir.load(Path(folder, "int8.onnx"))
    quantized.graph.sort()
    requantize_pixels(quantized)
    return clean_up(quantized)
