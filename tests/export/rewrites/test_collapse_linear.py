import pytest
from support.networks import Network, ops


def test_a_linear_chain_collapses():
    network = Network().linear(60).linear(30).linear(10)
    assert ops(network.finish()).count("Gemm") == 1
    network.assert_unchanged()


def test_a_chain_collapses_across_a_pair_that_alone_would_not():
    network = Network().linear(8).linear(100).linear(4)
    assert ops(network.finish()).count("Gemm") == 1
    network.assert_unchanged()


@pytest.mark.parametrize("network", [Network().linear(4).linear(100), Network().linear(30).add("Relu").linear(10)])
def test_a_bottleneck_or_an_activation_keeps_two_layers(network):
    assert ops(network.finish()).count("Gemm") == 2
