"""The stock export in OpenVINO's own format, as it is and through NNCF."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import nncf
import openvino

from onnxferry.arrays import Floats
from onnxferry_export.errors import quietly


def openvino_files(stock: bytes, calibration: Floats | None) -> Iterator[tuple[str, bytes, bytes]]:
    """The precision, the graph and the weights."""
    with tempfile.TemporaryDirectory() as folder:
        source, graph = Path(folder, "stock.onnx"), Path(folder, "model.xml")
        source.write_bytes(stock)
        models = {"fp32": openvino.Core().read_model(source)}
        if calibration is not None:
            with quietly():
                images = nncf.Dataset(list(calibration[:, None]))
                models["int8"] = nncf.quantize(models["fp32"], images, subset_size=len(calibration))
        for precision, model in models.items():
            openvino.save_model(model, graph, compress_to_fp16=False)
            yield precision, graph.read_bytes(), graph.with_suffix(".bin").read_bytes()
