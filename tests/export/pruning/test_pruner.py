import numpy as np
import onnx
import pytest
from support import noise
from support.networks import Network

from onnxferry_export.graph.editing import clean_up, to_bytes
from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.patches import sample_patches
from onnxferry_export.pruning.drop_channels import channel_selections, drop_channels, layer_pairs
from onnxferry_export.pruning.low_rank import Components, low_rank
from onnxferry_export.pruning.pruner import Pruner, PruningPlan


def test_low_rank_is_exact_for_a_layer_of_low_rank():
    network = Network().conv(8).add("Relu")
    network.add("Conv", np.tensordot(network.weights(32, 16), network.weights(16, 8, 3, 3), 1), network.weights(32))
    model = network.finish()
    rows = network.expected.transpose(0, 2, 3, 1).reshape(-1, 32)
    components, layer = Components.of(rows.mean(axis=0), np.cov(rows.T)), layers(model)[-1]
    low_rank(model, layer, components, 16)
    network.assert_unchanged()
    assert [len(each.weight) for each in layers(model)] == [8, 16, 32]


def redundant(network, then):
    """A convolution of 32 channels, of which 8 are dead and 8 are multiples of others, and then another layer."""
    weight, bias = network.weights(16, 3, 3, 3), network.weights(16) + 1
    weights = (
        np.concatenate([weight[:8] * 2, weight[:8] * 0, weight]),
        np.concatenate([bias[:8] * 2, -(bias[:8] ** 2), bias]),
    )
    network.add("Conv", *weights, pads=[1] * 4).pool()
    network.images = noise(4000, *network.preprocessing.shape)
    return then(network).finish()


@pytest.mark.parametrize(
    "then",
    [
        lambda network: network.conv(5, pad=1, stride=2),
        lambda network: network.linear(5),
        lambda network: network.add("Reshape", np.array([-1, 32 * 2 * 3])).linear(5),
        lambda network: network.add("GlobalAveragePool").linear(5),
    ],
)
def test_dead_and_repeated_channels_are_the_first_to_go(then):
    network = Network((4, 6), 3)
    model = redundant(network, then)
    (pair,) = layer_pairs(model)
    (patches,) = sample_patches(model, {pair.second.key: 10_000}, network.images).values()
    errors = {}
    for width, selection in channel_selections(pair, patches, [16, 8]).items():
        pruned = model.clone()
        drop_channels(pruned, layer_pairs(pruned)[0], selection)
        onnx.checker.check_model(to_bytes(clean_up(pruned)), full_check=True)
        assert len(layers(pruned)[0].weight) == width
        errors[width] = np.abs(network.run(pruned) - network.expected).mean() / network.expected.std(axis=0).mean()
    assert errors[16] < 0.05 < 0.2 < errors[8]


def test_channels_that_are_read_twice_or_mixed_are_not_dropped():
    shared = Network().conv(4).add("Relu")
    skip = shared.value
    mixed = Network().conv(4).add("Reshape", np.array([-1, 8, 5, 14])).conv(4)
    for network in (shared.conv(4, pad=1).add("Add", skip), mixed, Network().conv(4).conv(4, group=2)):
        assert layer_pairs(network.finish(exact=False)) == []


def test_the_schedule_prunes_ever_more_within_its_limit():
    network = Network((16, 16), 3)
    model = redundant(network, lambda network: network.conv(64, pad=1).add("Relu").conv(64, stride=2).linear(5))
    pruner = Pruner(model, network.images[:1000])

    def sensitivity(pruned):
        return float(np.var(network.run(pruned) - network.expected) / np.var(network.expected, axis=0).mean())

    schedule = pruner.schedule(sensitivity, 0.01)
    work = [sum(layer.multiplications for layer in layers(pruner.apply(plan))) for plan in [PruningPlan(), *schedule]]
    assert work == sorted(set(work), reverse=True)
    assert work[-1] < 0.6 * work[0]
    assert sensitivity(pruner.apply(schedule[-1])) < 0.02


@pytest.mark.parametrize(("multiple", "widths"), [(8, {8, 16, 24}), (16, {16})])
def test_a_float_stem_is_narrowed_only_to_whole_vectors(multiple, widths):
    network = Network((16, 16), 3)
    pruner = Pruner(redundant(network, lambda network: network.conv(8, pad=1)), network.images[:300], multiple)
    offered = set()

    def sensitivity(pruned):
        offered.add(len(layers(pruned)[0].weight))
        return 0.0

    pruner.schedule(sensitivity, 1)
    assert offered == widths
