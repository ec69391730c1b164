"""Give a graph the input and output that every model file has: uint8 `image` in, `logits` out."""

import numpy as np
import onnx_ir as ir
from onnxscript import optimizer

from onnxferry.arrays import Floats
from onnxferry.image.preprocessing import Preprocessing
from onnxferry_export.conversion.output_ops import before_squashing
from onnxferry_export.conversion.outputs import OutputFormat
from onnxferry_export.errors import ExportError, quietly
from onnxferry_export.graph.editing import TO_NCHW, GraphEditor, clean_up, consumer
from onnxferry_export.graph.layers import as_layer
from onnxferry_export.rewrites import rewrite
from onnxferry_export.rewrites.explicit_convolutions import explicit_convolutions

_LEAST_PROBABILITY = 1e-7  # Below fp32's step at 1, so that rounding there cannot move a logit far.


def require_matching_labels(scores: Floats, classes: int, multi_label: bool) -> None:
    outputs = scores.shape[1]
    if outputs != classes and (multi_label or (outputs, classes) != (1, 2)):
        raise ExportError(f"The model has {outputs} output{'s' * (outputs > 1)}, but there are {classes} labels.")


def set_logits_output(model: ir.Model, output_format: OutputFormat, outputs: int) -> None:
    """End the graph in one logit a class."""
    edit, value = GraphEditor(model), model.graph.outputs[0]
    value.name, is_independent = "scores", output_format.is_independent(outputs)
    if output_format.kind == "log-probabilities" and is_independent:
        value = _logits_of_probabilities(edit, edit.op("Exp", value), is_independent)
    elif output_format.kind == "probabilities":
        inner, is_rounded = before_squashing(value, "Sigmoid" if is_independent else "Softmax") or (None, False)
        # Clamping leaves two probabilities adding up to one, so they can be kept as they are. More would not.
        if inner is not None and not (is_rounded and (is_independent or outputs == 2)):
            value = inner if inner.dtype == ir.DataType.FLOAT else edit.op("Cast", inner, to=ir.DataType.FLOAT)
            if inner.shape is None or len(inner.shape) != 2:
                value = edit.op("Reshape", value, np.array([-1, outputs]))
        else:
            scaled = edit.op("Mul", value, np.array(1 / output_format.scale))
            value = _logits_of_probabilities(edit, scaled, is_independent)
    if outputs == 1:
        value = edit.op("Mul", value, np.array([-0.5, 0.5]))  # Their softmax is the sigmoid of the one.
    model.graph.outputs[0] = value
    value.name, value.shape = "logits", ir.Shape(["batch", max(2, outputs)])
    value.type = ir.TensorType(ir.DataType.FLOAT)


def _logits_of_probabilities(edit: GraphEditor, value: ir.Value, is_independent: bool) -> ir.Value:
    def log(probability: ir.Value) -> ir.Value:
        return edit.op("Log", edit.op("Max", probability, np.array(_LEAST_PROBABILITY)))

    return edit.op("Sub", log(value), log(edit.op("Sub", np.array(1.0), value))) if is_independent else log(value)


def set_rgb_input(model: ir.Model) -> None:
    """Make a graph that takes BGR planes take RGB. In the first layer's weights, that costs nothing."""
    images = model.graph.inputs[0]
    stem = as_layer(consumer(images, "Conv"))
    if stem and stem.is_dense:
        stem.rebuild(model, stem.weight[:, ::-1], stem.bias)
    else:
        uses = list(images.uses())
        reversed_planes = GraphEditor(model, model.graph[0]).op("Gather", images, np.array([2, 1, 0]), axis=1)
        for node, position in uses:
            node.replace_input_with(position, reversed_planes)
    clean_up(model)


def set_pixel_input(model: ir.Model, preprocessing: Preprocessing) -> None:
    """Replace the graph's normalised float [N, C, H, W] input with raw pixels."""
    old = model.graph.inputs[0]
    old.name = "normalised"
    image = ir.val("image", ir.DataType.UINT8, ["batch", *preprocessing.shape])
    edit = GraphEditor(model, model.graph[0])
    mean, std = (255 * np.array(values).reshape(1, -1, 1, 1) for values in (preprocessing.mean, preprocessing.std))
    # The cast comes first because TensorRT allows nothing else on uint8.
    value = edit.op("Cast", image, to=ir.DataType.FLOAT)
    if preprocessing.channels == 1:
        value = edit.op("Reshape", value, np.array([0, 1, *preprocessing.size]))
    else:
        value = edit.op("Transpose", value, perm=TO_NCHW)
    if mean.any():
        value = edit.op("Sub", value, mean)
    old.replace_all_uses_with(edit.op("Mul", value, 1 / std))
    model.graph.inputs[0] = image
    clean_up(model)


def fix_batch(model: ir.Model, size: int) -> ir.Model:
    """Set the batch size, and fold away the shape arithmetic that a free one needs."""
    forget_shapes(model)
    images = model.graph.inputs[0]
    assert images.shape is not None
    images.shape = ir.Shape([size, *images.shape[1:]])
    with quietly():
        return rewrite(clean_up(optimizer.optimize(clean_up(model))), [explicit_convolutions])


def forget_shapes(model: ir.Model) -> None:
    for node in model.graph:
        for value in node.outputs:
            value.shape = None
