"""The program that `xint8` runs: quantize `float.onnx` to `npu.onnx` with a Quark preset."""

import sys

import numpy as np

from onnxferry_export.graph.feeds import Feeds

_MOST_IMAGES = 512


def main() -> None:
    from quark.onnx import AdaRoundConfig, ModelQuantizer, QConfig, QLayerConfig, XInt8Spec

    config = QConfig(
        global_config=QLayerConfig(activation=XInt8Spec(), weight=XInt8Spec()),
        algo_config=[AdaRoundConfig(learning_rate=0.1, num_iterations=1000)] if "ADAROUND" in sys.argv[1] else [],
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    feeds = Feeds({"image": image[None]} for image in np.load("images.npy")[:_MOST_IMAGES])
    ModelQuantizer(config).quantize_model("float.onnx", "npu.onnx", feeds)
