"""The rows that `bench --peers` adds."""

from collections.abc import Callable, Iterator
from functools import partial

import onnx
import onnx_ir as ir

from onnxferry import Preprocessing
from onnxferry.arrays import Floats
from onnxferry.errors import first_line, needs_extra
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.backends.peers.openvino_runner import open_openvino
from onnxferry_bench.backends.peers.ort_quantizer import dynamically_quantized, quantized_files
from onnxferry_bench.backends.stock import open_onnxruntime
from onnxferry_export.quantization.token_int8 import is_mostly_token_layers

with needs_extra("peers", "--peers"):
    from onnxferry_bench.backends.peers.openvino_files import openvino_files


def peer_backends(
    stock: bytes, preprocessing: Preprocessing, calibration: Floats | None, threads: int
) -> tuple[list[Backend], list[str]]:
    """Those that start from the stock export, and why any is not there."""
    is_transformer = is_mostly_token_layers(ir.from_proto(onnx.load_from_string(stock)))

    def quantizer() -> Iterator[Backend]:
        for settings, content in () if calibration is None else quantized_files(stock, calibration):
            opener = partial(open_onnxruntime, content, preprocessing, threads)
            yield Backend(f"ONNX Runtime int8 ({settings})", "cpu", "int8", opener, len(content))

    def dynamic_quantizer() -> Iterator[Backend]:
        if is_transformer:
            content = dynamically_quantized(stock)
            opener = partial(open_onnxruntime, content, preprocessing, threads)
            yield Backend("ONNX Runtime int8 (dynamic)", "cpu", "int8", opener, len(content))

    def openvino() -> Iterator[Backend]:
        for method, graph, weights in openvino_files(stock, calibration, is_transformer):
            for mode in ("latency", "throughput"):
                name = f"OpenVINO{method and ' + '}{method} ({mode})"
                opener = partial(open_openvino, graph, weights, preprocessing, threads, mode)
                yield Backend(name, "cpu", "int8" if method else "fp32", opener, len(graph) + len(weights))

    makers: dict[str, Callable[[], Iterator[Backend]]] = {
        "ONNX Runtime's quantizer": quantizer,
        "ONNX Runtime's dynamic quantizer": dynamic_quantizer,
        "OpenVINO": openvino,
    }
    backends: list[Backend] = []
    left_out = ["the int8 peers: they need --data with training images to calibrate on."] * (calibration is None)
    for tool, make in makers.items():
        try:
            backends.extend(make())
        except Exception as error:  # A converter that trips on this model must not end the comparison.
            left_out.append(f"rows of {tool}: it failed ({first_line(error)[:200]}).")
    return backends, left_out
