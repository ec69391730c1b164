import pytest
from support.networks import Network, ops


@pytest.mark.parametrize(("pad", "steps"), [(0, ["Conv"]), (1, ["Sub", "Conv"])])
def test_normalisation_folds_as_far_as_is_exact(pad, steps):
    network = Network(channels=3, mean=[0.4, 0.5, 0.6]).conv(4, pad=pad)
    assert ops(network.finish())[2:] == steps
    network.assert_unchanged()


@pytest.mark.parametrize(("pad", "left"), [(0, 0), (1, 1)])
def test_a_batch_norm_folds_into_an_unpadded_layer_after_it(pad, left):
    network = Network().conv(4).pool().norm().conv(4, pad=pad)
    assert ops(network.finish()).count("BatchNormalization") == left
    network.assert_unchanged()
