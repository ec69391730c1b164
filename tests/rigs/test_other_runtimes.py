"""Our files on the oldest ONNX Runtime that we support, on a CPU without VNNI, and through AMD Quark."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxferry import Classifier
from onnxferry.model.folder import read_model
from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry.model.variants import VARIANTS

RUN_FILE = """
import sys, numpy, onnxferry
numpy.save(sys.argv[3], onnxferry.Classifier(sys.argv[1], "cpu", threads=1).logits(numpy.load(sys.argv[2])))
"""


def logits_from(command, file, images, folder):
    np.save(folder / "images.npy", images)
    arguments = [*command, "-c", RUN_FILE, file, folder / "images.npy", folder / "logits.npy"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return np.load(folder / "logits.npy")


@pytest.mark.parametrize("kind", ["fp32", "int8", "fp16", "npu"])
def test_every_file_agrees_in_runtime_1_23(rig, model, sample, tmp_path, kind):
    file, images = (SELF_TEST_FOLDER if kind == "npu" else model) / VARIANTS[kind].file_name, sample.test.images[:200]
    oldest = logits_from([rig("oldest") / "bin" / "python"], file, images, tmp_path)
    np.testing.assert_allclose(oldest, Classifier(file, "cpu").logits(images), atol=1e-4 if kind == "fp32" else 0.1)


def test_the_wheel_works_with_no_torch_at_its_lower_bounds(rig, model, picture, classifier):
    def onnxferry(*arguments):
        return subprocess.run([rig("oldest") / "bin" / "onnxferry", *arguments], capture_output=True, check=True).stdout

    versions = json.loads(onnxferry("providers", "--json"))["machine"]["versions"]
    assert versions["onnxruntime"].startswith("1.23.")
    assert "torch" not in versions
    assert (
        json.loads(onnxferry("predict", model, picture, "--format", "jsonl"))["label"]
        == classifier.predict(picture).label
    )
    assert b"Balanced accuracy" in onnxferry("evaluate", model, "fashion-sample")
    assert b"model.int8.onnx on cpu" in onnxferry("bench", model, "--batch", "1")


def test_int8_is_right_on_a_cpu_without_vnni(rig, model, sample, tmp_path):
    haswell, images = [rig("qemu"), "-cpu", "Haswell", sys.executable], sample.test.images[:100]
    emulated = logits_from(haswell, model / "model.int8.onnx", images, tmp_path)
    exact = ReferenceEvaluator(onnx.version_converter.convert_version(onnx.load(model / "model.int8.onnx"), 21))
    expected = exact.run(None, {"image": images})[0]
    assert np.abs(emulated - expected).max() < 0.15

    # The control: on that CPU, products of full 8-bit weights do saturate.
    control = """
import numpy, onnxruntime, sys
session = onnxruntime.InferenceSession(sys.argv[1])
print(session.run(None, {"a": numpy.full((1, 4), 255, numpy.uint8)})[0].item())
"""
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (uint8[1,4] a) => (int32[1,1] c) {c = MatMulInteger(a, b)}'
    )
    graph.graph.initializer.append(numpy_helper.from_array(np.full((4, 1), 127, np.int8), "b"))
    onnx.save(graph, tmp_path / "control.onnx")
    found = subprocess.run([*haswell, "-c", control, tmp_path / "control.onnx"], capture_output=True, check=True)
    assert int(found.stdout) < 4 * 255 * 127


def test_quark_makes_an_xint8_file_for_one_image(rig, run, sample, tmp_path):
    command = [rig("quark") / "bin" / "python", "-m", "onnxferry_cli", "export", run, "--out", "model"]
    options = ["--data", "fashion-sample", "--target", "ryzen-ai", "--max-drop", "1"]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "QUARK" not in result.stdout + result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    file = tmp_path / "model" / "model.npu.onnx"
    assert read_model(file).info.input == "float32 NCHW"
    proto = onnx.load(file)
    assert onnx.helper.printable_type(proto.graph.input[0].type) == "FLOAT, 1x1x28x28"
    assert {node.domain for node in proto.graph.node} == {each.domain for each in proto.opset_import} == {""}
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    scales = np.array([weights[node.input[1]] for node in proto.graph.node if node.op_type == "DequantizeLinear"])
    assert (np.log2(scales) % 1 == 0).all()
    assert not any(array.dtype == np.int32 for array in weights.values())
    assert all(len(node.attribute) >= 5 for node in proto.graph.node if node.op_type == "Conv")
    chosen = [
        Classifier(path, "cpu").logits(sample.test.images).argmax(axis=1)
        for path in (file, run / "model" / "model.onnx")
    ]
    assert np.mean(chosen[0] == chosen[1]) > 0.97
    files, images = sorted(file.parent.glob("model.npu*.onnx")), sample.test.images[:200]
    assert len(files) == 3
    for each in files:
        oldest = logits_from([rig("oldest") / "bin" / "python"], each, images, tmp_path)
        np.testing.assert_array_equal(oldest.argmax(axis=1), Classifier(each, "cpu").logits(images).argmax(axis=1))
