import numpy as np
import pytest
from support import noise
from support.networks import Network

from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.quantization.equalization import equalize
from onnxferry_export.quantization.int8_builder import Int8Builder, QuantizationConfig


def lopsided(activation="Relu"):
    """An inverted residual block whose channels span a factor of 60."""
    network, scales = Network((12, 12)).conv(16, pad=1), np.geomspace(1, 60, 32)
    network.images, stream = noise(40, 12, 12, 1), network.value
    network.add("Conv", network.weights(32, 16, 1, 1) * scales[:, None, None, None]).add(activation)
    network.conv(32, pad=1, group=32).add("Relu")
    network.add("Conv", network.weights(16, 32, 1, 1) / scales[:, None, None]).add("Add", stream)
    network.conv(8, stride=2).add("Relu").linear(4).finish().graph.outputs[0].name = "logits"
    return network


@pytest.mark.parametrize("activation", ["Relu", "HardSwish", "Sigmoid"])
def test_it_changes_weights_and_no_output(activation):
    network = lopsided(activation)
    before = layers(network.model)[0].weight
    equalize(network.model, network.images)
    assert not np.allclose(layers(network.model)[0].weight, before)
    network.assert_unchanged()


def test_it_cuts_the_error_of_int8():
    network = lopsided()
    builder = Int8Builder(network.model, network.images)
    plain, equalized = (
        (network.run(builder.build(QuantizationConfig(equalized=each)).model) - network.expected).std()
        for each in (False, True)
    )
    assert equalized < 0.6 * plain


def test_one_channel_below_zero_does_not_cost_the_rest_half_of_their_levels():
    network = Network((12, 12)).add("Conv", np.ones((16, 1, 1, 1)), np.array([-2.0] + [0.0] * 15)).add("LeakyRelu")
    network.conv(16, pad=1, group=16).add("Relu").linear(4).finish()
    equalize(network.model, network.images)
    name = layers(network.model)[0].node.outputs[0].name
    tensor = next(intermediate_tensors(network.model, [name], network.images))[name]
    assert np.ptp(tensor[:, 1:], axis=(0, 2, 3)).min() > 0.85 * np.ptp(tensor)
