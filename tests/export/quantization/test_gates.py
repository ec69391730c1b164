import numpy as np
import pytest
from support import noise
from support.networks import Network, ops

from onnxferry_export.graph.layers import layers
from onnxferry_export.quantization.equalization import equalize
from onnxferry_export.quantization.gates import split_gates
from onnxferry_export.quantization.int8_builder import Int8Builder, QuantizationConfig
from onnxferry_export.quantization.pad_channels import pad_channels
from onnxferry_export.rewrites import rewrite


def activate(network, activation):
    source = network.value
    return network.add(activation) if activation == "HardSwish" else network.add(activation).add("Mul", source)


def mobile_block(activation, channels=24):
    """As in MobileNetV3 and EfficientNet, with channels that span a factor of 40."""
    network, scales = Network((12, 12)).conv(16, pad=1), np.geomspace(1, 40, channels)
    network.images, stream = noise(40, 12, 12, 1), activate(network, activation).value
    activate(network.add("Conv", network.weights(channels, 16, 1, 1) * scales[:, None, None, None]), activation)
    features = activate(network.conv(channels, pad=1, group=channels), activation).value
    network.add("GlobalAveragePool").add("Conv", network.weights(8, channels, 1, 1) / scales[:, None, None])
    network.add("Relu").conv(channels, 1).add("HardSigmoid" if activation == "HardSwish" else "Sigmoid")
    network.add("Mul", features).add("Conv", network.weights(16, channels, 1, 1) / scales[:, None, None])
    network.add("Add", stream).conv(8, stride=2).add("Relu").linear(4).finish().graph.outputs[0].name = "logits"
    return network


@pytest.mark.parametrize("activation", ["HardSwish", "HardSigmoid", "Sigmoid"])
def test_splitting_padding_and_equalizing_change_no_output(activation):
    network = mobile_block(activation)
    rewrite(network.model, [split_gates, pad_channels])
    assert not {"HardSwish", "HardSigmoid"} & set(ops(network.model))
    assert {len(layer.weight) for layer in layers(network.model) if layer.is_depthwise} == {16, 32}
    network.assert_unchanged()
    equalize(network.model, network.images)
    network.assert_unchanged()


@pytest.mark.parametrize("activation", ["HardSwish", "HardSigmoid", "Sigmoid"])
def test_a_gated_block_runs_on_integers_and_gains_from_equalization(activation):
    network = mobile_block(activation)
    builder = Int8Builder(network.model, network.images)
    plain, equalized = (builder.build(QuantizationConfig(equalized=each)) for each in (False, True))
    assert equalized.work.counts["conversions"] == 1  # After the float stem.
    errors = [(network.run(each.model) - network.expected).std() for each in (plain, equalized)]
    assert errors[1] < 0.7 * errors[0]


def test_a_sigmoid_that_gates_another_tensor_is_left_alone():
    network = Network().conv(8)
    other = network.value
    network.conv(8, 1).add("Sigmoid").add("Mul", other).linear(3).finish()
    assert not split_gates(network.model)


def test_channels_that_reach_a_reshape_are_not_padded():
    network = Network().conv(6).conv(6, group=6).linear(3)
    assert not pad_channels(network.finish())
