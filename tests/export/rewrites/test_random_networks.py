import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.networks import Network

from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.patches import sample_patches
from onnxferry_export.graph.running import intermediate_tensors
from onnxferry_export.quantization.flatten_channels_last import flatten_channels_last
from onnxferry_export.quantization.pool_before_relu import pool_before_relu
from onnxferry_export.quantization.raw_pixels import read_raw_pixels
from onnxferry_export.quantization.widen_stem import widen_stem
from onnxferry_export.rewrites import EXACT, rewrite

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
