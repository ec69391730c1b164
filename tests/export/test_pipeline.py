from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support.tiny_module import PREPROCESSING, tiny

from onnxferry import Classifier, OnnxFerryError
from onnxferry.model.folder import read_model
from onnxferry_export import export
from onnxferry_train import load_checkpoint


def test_every_file_is_standard_and_private(model, run):
    assert {"model.onnx", "model.int8.onnx", "model.fp16.onnx"} <= {path.name for path in model.iterdir()}
    for file in read_model(model).files:
        proto = onnx.load_from_string(file.content)
        assert (proto.ir_version, [(each.domain, each.version) for each in proto.opset_import]) == (8, [("", 17)])
        assert [value.name for value in (*proto.graph.input, *proto.graph.output)] == ["image", "logits"]
        if file.info.kind != "npu":
            assert onnx.helper.printable_type(proto.graph.input[0].type) == "UINT8, batchx28x28x1"
        for secret in (".py", "site-packages", str(run), str(Path.home()), "stack_trace", "onnxferry_train"):
            assert secret.encode() not in file.content


def test_the_files_agree_with_pytorch(run, model, sample):
    with torch.no_grad():
        expected = load_checkpoint(run).module(torch.from_numpy(sample.test.images).permute(0, 3, 1, 2) / 255).numpy()
    np.testing.assert_allclose(Classifier(model, precision="fp32").logits(sample.test.images), expected, atol=1e-4)
    int8 = Classifier(model, precision="int8").logits(sample.test.images)
    assert np.mean(int8.argmax(axis=1) == expected.argmax(axis=1)) > 0.98


@pytest.mark.parametrize("labels", [{"a", "b", "c"}, "abc", ["a", "a", "b"], ["a", "", "b"], [0, 1, 2]])
def test_labels_must_be_distinct_names_in_order(tmp_path, labels):
    with pytest.raises(OnnxFerryError, match="label"):
        export(tiny(), tmp_path, labels=labels, preprocessing=PREPROCESSING)
