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


def dynamically_quantized(stock: bytes) -> bytes:
    """As ONNX Runtime's guide has it for a transformer: its transformer optimizer, and then no calibration."""
    from onnxruntime.transformers import optimizer

    with tempfile.TemporaryDirectory() as folder, quietly():
        path, fused, result = (Path(folder, f"{name}.onnx") for name in ("stock", "fused", "int8"))
        path.write_bytes(stock)
        optimizer.optimize_model(str(path), "vit").save_model_to_file(str(fused))
        quantization.quantize_dynamic(
            fused,
            result,
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
        return result.read_bytes()
