import onnx
from torch import nn

from onnxferry import Preprocessing
from onnxferry_export import export
from onnxferry_export.npu.operators import NPU_OPERATORS


def test_the_default_model_uses_only_operators_that_the_npu_takes(model):
    assert {node.op_type for node in onnx.load(model / "model.onnx").graph.node} <= NPU_OPERATORS


def test_operators_that_the_npu_refuses_are_named(tmp_path, sample):
    module = nn.Sequential(nn.Conv2d(1, 4, 3, 2), nn.SiLU(), nn.Flatten(), nn.Linear(676, 10))
    result = export(module, tmp_path, labels=list("abcdefghij"), preprocessing=Preprocessing((28, 28), 1), data=sample)
    assert "does not take its Sigmoid" in result.left_out["npu"]
