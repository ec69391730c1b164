import pytest
from support.networks import Network, ops

from onnxferry_export.graph.editing import attribute, nodes


def test_every_convolution_spells_out_its_attributes():
    network = Network()
    (conv,) = nodes(network.add("Conv", network.weights(4, 1, 3, 5)).finish(), "Conv")
    assert sorted(conv.attributes) == ["dilations", "group", "kernel_shape", "pads", "strides"]
    assert attribute(conv, "kernel_shape") == [3, 5]


@pytest.mark.parametrize(("axes", "pooled"), [([-1, -2], True), ([1, 2], False)])
def test_only_a_spatial_mean_becomes_global_pooling(axes, pooled):
    network = Network().conv(4).add("ReduceMean", axes=axes, keepdims=0)
    assert ("GlobalAveragePool" in ops(network.finish())) == pooled
    network.assert_unchanged()
