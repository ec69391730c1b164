import numpy as np
import onnx
import pytest
from support.networks import Network

from onnxferry.system.ort import open_session, session_options
from onnxferry_export.graph.editing import clean_up, to_bytes
from onnxferry_export.graph.layers import layers
from onnxferry_export.graph.running import activation_ranges
from onnxferry_export.graph.work import Work
from onnxferry_export.quantization.flatten_channels_last import flatten_channels_last
from onnxferry_export.quantization.quantizer import quantize, ranges_from
from onnxferry_export.quantization.raw_pixels import read_raw_pixels
from onnxferry_export.quantization.widen_stem import widen_stem
from onnxferry_export.rewrites import rewrite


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
    assert Work.of(quantized).counts["converted values"] < network.images[0].size
    np.testing.assert_allclose(network.run(quantized), network.expected, atol=0.05 * np.ptp(network.expected))
