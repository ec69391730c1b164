"""The stock export, through ONNX Runtime's own quantizer."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnxruntime import quantization

from onnxferry.arrays import Floats
from onnxferry_export.errors import quietly
from onnxferry_export.graph.feeds import Feeds


def quantized_files(stock: bytes, calibration: Floats) -> Iterator[tuple[str, bytes]]:
    """One for each of the settings that can be the best, depending on the model and the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        prepared, result = Path(folder, "prepared.onnx"), Path(folder, "int8.onnx")
        result.write_bytes(stock)
        with quietly():
            quantization.quant_pre_process(result, prepared, skip_symbolic_shape=True)
        graph = onnx.load(prepared).graph
        unsigned = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True, "reduce_range": True}
        stem = [node.name for node in graph.node if node.op_type == "Conv"][:1]
        settings = {"defaults": {}, "uint8": unsigned, "uint8, float stem": unsigned | {"nodes_to_exclude": stem}}
        for name, options in settings.items():
            feeds = Feeds({graph.input[0].name: image[None]} for image in calibration)
            with quietly():
                quantization.quantize_static(prepared, result, feeds, **options)
            yield name, result.read_bytes()
