import numpy as np
import pytest
from support import noise
from support.networks import Network

from onnxferry_export.graph.editing import clean_up, constant, nodes
from onnxferry_export.graph.head import find_head
from onnxferry_export.graph.layers import find_stem, layers
from onnxferry_export.graph.patches import sample_patches
from onnxferry_export.graph.running import activation_ranges, head_features
from onnxferry_export.quantization.gptq import LEVELS, gptq_round
from onnxferry_export.quantization.quantizer import quantize, ranges_from
from onnxferry_export.quantization.refit_head import refit_head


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
