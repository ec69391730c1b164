"""The program that `onnxferry_export.npu` runs: quantise `float.onnx` to `npu.onnx` with a Quark preset."""

import sys

import numpy as np
from onnxruntime.quantization import CalibrationDataReader

from onnxferry.arrays import Floats

_MOST_IMAGES = 512


class _Images(CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, images: Floats) -> None:
        self._feeds = ({"image": image[None]} for image in images[:_MOST_IMAGES])

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def main() -> None:
    from quark.onnx import AdaRoundConfig, ModelQuantizer, QConfig, QLayerConfig, XInt8Spec

    config = QConfig(
        global_config=QLayerConfig(activation=XInt8Spec(), weight=XInt8Spec()),
        algo_config=[AdaRoundConfig(learning_rate=0.1, num_iterations=1000)] if "ADAROUND" in sys.argv[1] else [],
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    ModelQuantizer(config).quantize_model("float.onnx", "npu.onnx", _Images(np.load("images.npy")))
