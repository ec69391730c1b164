"""The program that `quark` runs: quantize `float.onnx` to `npu.onnx` with a Quark preset."""

import sys

import numpy as np

from onnxferry.system.process_tree import follow_parent
from onnxferry_export.graph.feeds import Feeds

_ADAROUND_STEPS = 300


def main() -> None:
    follow_parent()
    from quark.onnx import ModelQuantizer, QConfig

    config = QConfig.get_default_config(sys.argv[1])
    config.global_quant_config.include_cle = sys.argv[2] == "plain"  # Its own equalization would undo ours.
    if learned_rounding := config.global_quant_config.extra_options.get("FastFinetune"):
        learned_rounding["NumIterations"] = _ADAROUND_STEPS
    feeds = Feeds({"image": image[None]} for image in np.load("images.npy"))
    ModelQuantizer(config).quantize_model("float.onnx", "npu.onnx", feeds)
