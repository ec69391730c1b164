"""AMD's rules, and training for a format. The quantized graph is the self-test's, which the real Quark made."""

import numpy as np
import onnx_ir as ir
import pytest
from support.networks import Network, ops

from onnxferry.model.folder import read_model
from onnxferry.model.self_test import SELF_TEST_FOLDER
from onnxferry.model.variants import VARIANTS
from onnxferry.system.progress import silent
from onnxferry_export.graph.editing import clean_up, constant, nodes, to_bytes
from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.running import variant_runner
from onnxferry_export.npu import distillation
from onnxferry_export.npu.formats import A8W8, DEQUANTIZE, QUANTIZE, XINT8, broken_rules, refused_operators
from onnxferry_export.npu.pooling import pooling_as_convolution
from onnxferry_export.quantization.equalization import equalize
from onnxferry_export.rewrites import rewrite

PREPROCESSING = read_model(SELF_TEST_FOLDER).info.preprocessing


@pytest.fixture
def xint8():
    return clean_up(ir.load(SELF_TEST_FOLDER / "model.npu.onnx"))


def store(value, array):
    value.const_value = ir.tensor(array, name=value.name)


def stored(layer, position):
    return layer.inputs[position].producer().inputs[0]


def test_quarks_file_keeps_its_own_formats_rules_and_no_others(xint8):
    assert (broken_rules(xint8, XINT8), refused_operators(xint8, XINT8)) == ([], None)
    assert broken_rules(xint8, A8W8) == ["its weights are not symmetric int8 with int32 biases"]


@pytest.mark.parametrize(
    ("spoil", "rule"),
    [
        (lambda model: store(nodes(model, QUANTIZE)[1].inputs[1], np.array(0.3, np.float32)), "power of two"),
        (lambda model: store(nodes(model, QUANTIZE)[1].inputs[1], np.ones(4, np.float32)), "one fixed scale"),
        (lambda model: store(nodes(model, QUANTIZE)[1].inputs[2], np.array(0, np.uint8)), "symmetric int8"),
        (lambda model: store(stored(nodes(model, "Conv")[0], 2), np.zeros(4, np.int32)), "int8 biases"),
        (lambda model: nodes(model, "Conv")[0].attributes.pop("strides"), "default"),
        (lambda model: setattr(nodes(model, DEQUANTIZE)[0], "domain", "com.microsoft"), "not a standard operator"),
        (lambda model: setattr(model.graph.inputs[0], "shape", ir.Shape([2, 1, 28, 28])), "one image"),
    ],
)
def test_each_broken_rule_is_named(xint8, spoil, rule):
    spoil(xint8)
    assert rule in " ".join(broken_rules(xint8, XINT8))


def test_operators_are_judged_by_format(xint8):
    nodes(xint8, "Relu")[0].op_type = "Sigmoid"
    assert "does not take its Sigmoid" in refused_operators(xint8, XINT8)
    assert refused_operators(xint8, A8W8) is None


def test_equalization_evens_out_a_layers_weights_and_changes_no_answer():
    network = Network().conv(8).add("Relu").conv(8, group=8).conv(8, 1).add("Relu").conv(4).linear(3)
    model, factors = network.finish(), np.geomspace(1, 50, 8)
    _, depthwise, pointwise, *_ = layers(model)
    pointwise.rebuild(model, pointwise.weight / factors[:, None, None], pointwise.bias)
    depthwise.rebuild(model, depthwise.weight * factors[:, None, None, None], depthwise.bias * factors)
    equalize(clean_up(model), network.images, per_tensor_weights=True)
    network.assert_unchanged()
    reaches = np.abs(layers(model)[1].weight).max(axis=(1, 2, 3))
    assert reaches.max() < 6 * reaches.min()


def test_pooling_as_a_convolution_changes_no_answer():
    network = Network((7, 5)).conv(4).add("Relu").add("GlobalAveragePool").linear(3)
    assert "GlobalAveragePool" not in ops(rewrite(network.finish(), [pooling_as_convolution]))
    network.assert_unchanged()


def test_distillation_mends_the_files_integers_and_keeps_its_format(xint8, sample, monkeypatch):
    teacher = xint8.clone()
    teacher.graph.inputs[0].shape = ir.Shape(["batch", 1, 28, 28])
    for node in nodes(teacher, "Reshape"):
        store(node.inputs[1], np.array([-1, *constant(node.inputs[1])[1:]]))
    for value in (value for node in teacher.graph for value in node.outputs):
        value.shape = None
    weight = stored(nodes(xint8, "Conv")[1], 1)
    noise = np.random.default_rng(0).integers(-12, 13, constant(weight).shape)
    spoiled = ir.val(
        weight.name + "_spoiled", const_value=ir.tensor((constant(weight) + noise).clip(-127, 127).astype(np.int8))
    )
    xint8.graph.register_initializer(spoiled)
    weight.replace_all_uses_with(spoiled)
    monkeypatch.setattr(distillation, "_MOST_STEPS", 120)
    trained = distillation.distil(xint8, teacher, sample.train.images[:999], PREPROCESSING, silent, "")
    wanted, before, after = (
        variant_runner(VARIANTS["npu"], to_bytes(each), PREPROCESSING)(sample.test.images[:200])
        for each in (teacher, xint8, trained)
    )
    assert np.square(after - wanted).mean() < 0.6 * np.square(before - wanted).mean()
    assert broken_rules(trained, XINT8) == []
