import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import cli, noise

from onnxferry import Classifier
from onnxferry.model.tasks import SINGLE_LABEL

KERNEL = np.random.default_rng(0).normal(0, 0.02, (4, 3, 8, 6)).astype(np.float32)


def plain_onnx(path, channels_last, batch, probabilities, opset, dtype=np.float32):
    steps = [
        helper.make_node("Cast", ["input"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        helper.make_node("Conv", ["planes", "kernel"], ["maps"]),
        helper.make_node("Reshape", ["maps", "flat"], ["scores"]),
        helper.make_node("Softmax" if probabilities else "Identity", ["scores"], ["output"]),
    ]
    flat = np.array([batch, -1] if batch else [-1, 4])
    shape = [batch or "N", *([8, 6, 3] if channels_last else [3, 8, 6])]
    graph = helper.make_graph(
        steps,
        "plain",
        [helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, [batch or "N", 4])],
        [numpy_helper.from_array(KERNEL, "kernel"), numpy_helper.from_array(flat, "flat")],
    )
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]), path)
    return path


@pytest.mark.parametrize(
    "interface", [(False, None, False, 20), (True, 1, True, 11), (False, 4, True, 22), (True, 1, False, 13, np.uint8)]
)
def test_a_plain_onnx_classifier_becomes_a_model_folder(tmp_path, interface):
    source = plain_onnx(tmp_path / "plain.onnx", *interface)
    assert (
        cli("export", source, "--labels", "a,b,c,d", "--mean", 0.5, "--std", 0.25, "--out", tmp_path / "m").exit_code
        == 0
    )
    images = noise(7, 8, 6, 3)
    inputs = images if np.uint8 in interface else (images / 255 - 0.5) / 0.25
    expected = SINGLE_LABEL.probabilities(np.einsum("nhwc,ochw->no", inputs, KERNEL))
    np.testing.assert_allclose(
        SINGLE_LABEL.probabilities(Classifier(tmp_path / "m").logits(images)), expected, atol=1e-4
    )


def test_a_plain_onnx_classifier_is_timed_as_it_is_and_nothing_is_guessed(tmp_path):
    source = plain_onnx(tmp_path / "plain.onnx", True, 4, True, 13)
    (result,) = json.loads(cli("bench", source, "--provider", "cpu", "--json").stdout)["results"]
    assert ([timing["batch"] for timing in result["timings"]], result["accuracy"]) == ([4], None)
    assert "give --labels" in cli("export", source).stderr
    assert "give --mean, --std" in cli("export", source, "--labels", "a,b,c,d").stderr
    assert "onnxferry export" in cli("predict", source, "x.png").stderr
