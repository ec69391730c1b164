import onnx
import pytest
from support.networks import ops
from support.transformers import TOKENS, exported, vit

from onnxferry.system.ort import open_session, session_options
from onnxferry_export.graph.editing import to_bytes
from onnxferry_export.graph.token_layers import token_layers


@pytest.fixture(scope="module")
def fp32():
    return exported(vit())


def tokens_of_each_layer(model):
    return [layer.node.outputs[0].shape[1] for layer in token_layers(model)]


def test_the_last_block_computes_the_class_token_alone(fp32):
    assert fp32.parity_error < 1e-5
    assert tokens_of_each_layer(fp32.model) == [TOKENS] * 9 + [1] * 3


def test_a_head_that_averages_the_tokens_keeps_them_all():
    assert tokens_of_each_layer(exported(vit(global_pool="avg")).model) == [TOKENS] * 12


def test_no_layer_scale_or_shape_arithmetic_is_left_in_a_block(fp32):
    assert ops(fp32.model).count("Shape") <= 1
    assert all(user.op_type != "Mul" for layer in token_layers(fp32.model)[1::2] for user in layer.last.successors())


def test_onnx_runtime_fuses_every_gelu(fp32, tmp_path):
    options = session_options(1)
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    open_session(to_bytes(fp32.model), options)
    assert "Erf" not in {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
