"""The stock export in OpenVINO's own format, as it is and through NNCF."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nncf
import openvino

from onnxferry.arrays import Floats
from onnxferry_export.errors import quietly


def openvino_files(
    stock: bytes, calibration: Floats | None, is_transformer: bool
) -> Iterator[tuple[str, bytes, bytes]]:
    """How it was quantized, if it was; the graph; and the weights."""
    with tempfile.TemporaryDirectory() as folder:
        source, graph = Path(folder, "stock.onnx"), Path(folder, "model.xml")
        source.write_bytes(stock)
        models = {"": openvino.Core().read_model(source)}
        if calibration is not None:
            with quietly():
                images = nncf.Dataset(list(calibration[:, None]))
                quantize = partial(nncf.quantize, models[""], images, subset_size=len(calibration))
                models["NNCF int8"] = quantize()
                if is_transformer:
                    models["NNCF int8 for transformers"] = quantize(model_type=nncf.ModelType.TRANSFORMER)
        for method, model in models.items():
            openvino.save_model(model, graph, compress_to_fp16=False)
            yield method, graph.read_bytes(), graph.with_suffix(".bin").read_bytes()
