import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import noise

from onnxferry import Preprocessing
from onnxferry.system.ort import open_session, session_options
from onnxferry_export.conversion.interface import set_pixel_input
from onnxferry_export.graph.editing import GraphEditor, attribute, clean_up, constant, nodes, to_bytes
from onnxferry_export.graph.layers import find_stem, layers
from onnxferry_export.graph.patches import sample_patches
from onnxferry_export.graph.running import activation_ranges, head_features, intermediate_tensors
from onnxferry_export.pruning.drop_channels import channel_selections, drop_channels, layer_pairs
from onnxferry_export.pruning.low_rank import Components, low_rank
from onnxferry_export.pruning.pruner import Pruner, PruningPlan
from onnxferry_export.quantization.flatten_channels_last import flatten_channels_last
from onnxferry_export.quantization.gptq import LEVELS, gptq_round
from onnxferry_export.quantization.pool_before_relu import pool_before_relu
from onnxferry_export.quantization.quantizer import quantize, ranges_from
from onnxferry_export.quantization.raw_pixels import read_raw_pixels
from onnxferry_export.quantization.refit_head import find_head, refit_head
from onnxferry_export.quantization.widen_stem import widen_stem
from onnxferry_export.rewrites import EXACT, rewrite


class Network:
    """Builds a graph with random weights, a layer at a time."""

    def __init__(self, size=(12, 16), channels=1, mean=(0.0,), seed=0):
        self.preprocessing = Preprocessing(size, channels, mean, [0.3])
        self.random = np.random.default_rng(seed)
        self.value = ir.val("x", ir.DataType.FLOAT, ["batch", channels, *size])
        self.model = ir.Model(ir.Graph([self.value], [], nodes=[], opset_imports={"": 17}, name="g"), ir_version=8)
        self.images = noise(5, *size, channels, seed=seed)

    def add(self, op_type, *weights, **attributes):
        self.value = GraphEditor(self.model).op(op_type, self.value, *weights, **attributes)
        self.model.graph.outputs[:] = [self.value]
        clean_up(self.model)
        return self

    def weights(self, *shape):
        return self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)

    def conv(self, outputs, kernel=3, pad=0, stride=1, group=1):
        weight = self.weights(outputs, self.value.shape[1] // group, kernel, kernel)
        return self.add("Conv", weight, self.weights(outputs), pads=[pad] * 4, strides=[stride] * 2, group=group)

    def linear(self, outputs):
        if len(self.value.shape) == 4:
            self.add("Flatten")
        return self.add("Gemm", self.weights(self.value.shape[1], outputs), self.weights(outputs), alpha=0.5, beta=2.0)

    def norm(self):
        scale, bias, mean, variance = self.random.uniform(0.5, 2, (4, self.value.shape[1]))
        return self.add("BatchNormalization", scale, bias, mean, variance)

    def pool(self):
        return self.add("Relu").add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])

    def finish(self, exact=True):
        set_pixel_input(self.model, self.preprocessing)
        self.expected = self.run()
        return rewrite(self.model, EXACT * exact)

    def run(self, model=None):
        return open_session(to_bytes(model or self.model), session_options(1)).run(None, {"image": self.images})[0]

    def assert_unchanged(self):
        onnx.checker.check_model(to_bytes(clean_up(self.model)), full_check=True)
        np.testing.assert_allclose(self.run(), self.expected, atol=2e-4 * np.abs(self.expected).max())


def ops(model):
    return [node.op_type for node in model.graph]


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


@pytest.mark.parametrize(
    ("channels", "kernel", "pad", "stride", "width", "widens"),
    [
        (1, 3, 1, 1, 16, True),
        (1, 5, 0, 1, 16, True),
        (1, 4, 1, 2, 28, True),
        (3, 7, 3, 2, 16, True),
        (3, 4, 0, 4, 16, True),
        (1, 3, 0, 1, 16, False),
        (1, 3, 1, 1, 18, False),
        (1, 3, 1, 3, 12, False),
    ],
)
def test_the_stem_widens_where_it_divides_evenly(channels, kernel, pad, stride, width, widens):
    network = Network((12, width), channels).conv(6, kernel, pad, stride).add("Relu")
    assert read_raw_pixels(network.finish())
    assert widen_stem(clean_up(network.model)) == widens
    network.assert_unchanged()
    assert layers(network.model)[0].weight.shape[1] == channels * (4 if widens else 1)


def test_raw_pixels_with_a_mean_are_exact_away_from_the_padding():
    network = Network(channels=3, mean=[0.485, 0.456, 0.406]).conv(4, pad=1)
    assert read_raw_pixels(network.finish())
    np.testing.assert_allclose(
        network.run(clean_up(network.model))[..., 1:-1, 1:-1], network.expected[..., 1:-1, 1:-1], atol=1e-4
    )


@pytest.mark.parametrize("wide", [False, True])
def test_an_int8_stem_reads_the_image_with_no_conversion(wide, tmp_path):
    network = Network(mean=[0.5]).conv(16, pad=1).pool().conv(16).add("Relu").linear(4)
    model = rewrite(network.finish(), [flatten_channels_last, read_raw_pixels, *[widen_stem] * wide])
    quantized = quantize(model, ranges_from(model, activation_ranges(model, network.images), 1), [], network.images)
    options = session_options(1)
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    open_session(to_bytes(quantized), options)
    kernels = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert kernels.count("QLinearConv") == 2
    assert not {"Cast", "QuantizeLinear", "Transpose"} & set(kernels)
    np.testing.assert_allclose(network.run(quantized), network.expected, atol=0.05 * np.ptp(network.expected))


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


@pytest.mark.parametrize(("group", "kernel"), [(1, 3), (24, 5), (2, 3)])
def test_gptq_rounding_beats_plain_and_the_quantizer_keeps_it(group, kernel):
    network = Network((24, 24)).conv(24, pad=1).add("Relu").add("AveragePool", kernel_shape=[5, 5])
    network.images = noise(40, 24, 24, 1)
    model = network.conv(24, kernel, pad=1, group=group).finish()
    plain, layer = model.clone(), layers(model)[-1]
    step = np.abs(layer.weight).max(axis=(1, 2, 3), keepdims=True) / LEVELS
    layers(plain)[-1].rebuild(plain, (layer.weight / step).round() * step, layer.bias)
    weight, bias = gptq_round(layer, sample_patches(model, {layer.key: 4000}, network.images)[layer.key])
    layer.rebuild(model, weight, bias)
    gptq_error, plain_error = (
        np.square(network.run(clean_up(each)) - network.expected).mean() for each in (model, plain)
    )
    assert gptq_error < plain_error / 3
    quantized = quantize(model, ranges_from(model, activation_ranges(model, network.images), 1), [], network.images)
    levels = constant(nodes(quantized, "Conv")[-1].inputs[1].producer().inputs[0])
    np.testing.assert_allclose(levels, weight / step, atol=1e-3)


@pytest.mark.parametrize("count", [20, 400])
def test_refitting_the_head_makes_up_for_changed_features(count):
    network = Network((8, 8)).conv(2).add("Relu").linear(3)
    network.images = noise(count, 8, 8, 1)
    model = network.finish()
    spoiled = model.clone()
    stem = find_stem(spoiled)
    stem.rebuild(spoiled, 0.8 * stem.weight, stem.bias + 0.1)
    before = np.abs(network.run(clean_up(spoiled)) - network.expected).mean()
    refit_head(spoiled, find_head(spoiled), head_features(spoiled, network.images), network.expected)
    assert np.abs(network.run(clean_up(spoiled)) - network.expected).mean() < before / 2


STEPS = st.one_of(
    st.tuples(st.just("conv"), st.sampled_from([2, 6, 20]), st.sampled_from([1, 3]), st.integers(0, 1)),
    st.sampled_from([("pool",), ("norm",)]),
)


@given(
    st.sampled_from([1, 3]),
    st.sampled_from([0, 102 / 255]),
    st.tuples(st.integers(1, 5), st.integers(0, 2), st.integers(1, 2)),
    st.lists(STEPS, max_size=3),
    st.lists(st.integers(2, 20), min_size=1, max_size=3),
)
def test_each_rewrite_keeps_the_outputs_of_random_networks(channels, mean, stem, steps, widths):
    network = Network((36, 40), channels, [mean]).conv(4, *stem)
    for name, *arguments in steps:
        getattr(network, name)(*arguments)
    for width in widths:
        network.linear(width)
    model = network.finish(exact=False)
    for step in [*EXACT, flatten_channels_last, lambda model: pool_before_relu(model, layers(model)[0].node)]:
        rewrite(model, [step])
        network.assert_unchanged()
    rewrite(model, [read_raw_pixels, widen_stem])
    network.assert_unchanged()
    for layer in layers(model):
        patches = sample_patches(model, {layer.key: 10**6}, network.images)[layer.key]
        outputs = np.moveaxis(next(intermediate_tensors(model, [layer.key], network.images))[layer.key], 1, -1)
        products = patches.reshape(len(patches), -1) @ layer.weight.reshape(len(layer.weight), -1).T + layer.bias
        np.testing.assert_allclose(np.sort(products, axis=None), np.sort(outputs, axis=None), atol=1e-3)
