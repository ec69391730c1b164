"""Small ONNX graphs with random weights."""

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry import Preprocessing
from onnxferry.system.ort import open_session, session_options
from onnxferry_export.conversion.interface import set_pixel_input
from onnxferry_export.graph.editing import GraphEditor, clean_up, to_bytes
from onnxferry_export.rewrites import EXACT, rewrite
from support import noise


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
