"""Give a graph the input and output that every model file has: uint8 `image` in, `logits` out."""

import numpy as np
import onnx_ir as ir
from onnxscript import optimizer

from onnxferry.arrays import Floats
from onnxferry.preprocessing import Preprocessing
from onnxferry_export.errors import ExportError, quietly
from onnxferry_export.graph import TO_NCHW, Editor, data_input, tidy
from onnxferry_export.rewrites import rewrite
from onnxferry_export.rewrites.explicit_convolutions import explicit_convolutions

_TINY = 1e-30


def are_probabilities(scores: Floats) -> bool:
    return bool(scores.shape[1] > 1 and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-4))


def require_matching_labels(scores: Floats, classes: int) -> None:
    outputs = scores.shape[1]
    if outputs != classes and (outputs, classes) != (1, 2):
        raise ExportError(f"The model has {outputs} output{'s' * (outputs > 1)}, but there are {classes} labels.")


def give_logits(model: ir.Model, scores: Floats, classes: int) -> bool:
    """End the graph in one logit a class, judging by sample `scores`. Returns whether they were probabilities."""
    edit, value, outputs = Editor(model), model.graph.outputs[0], scores.shape[1]
    value.name = "scores"
    last = _last_step(value)
    squash = last is not None and last.op_type == ("Sigmoid" if outputs == 1 else "Softmax")
    squashed = are_probabilities(scores) or (outputs == 1 and squash)
    if squashed and squash and last is not None:
        value = data_input(last)
        if value.shape is None or len(value.shape) != 2:
            value = edit.op("Reshape", value, np.array([-1, outputs]))
    elif squashed:
        value = edit.op("Log", edit.op("Max", value, np.array(_TINY)))
    if outputs == 1:
        value = edit.op("Mul", value, np.array([-0.5, 0.5]))  # Their softmax is the sigmoid of the one.
    model.graph.outputs[0] = value
    value.name, value.shape, value.type = (
        "logits",
        ir.Shape(["batch", classes]),
        ir.TensorType(ir.DataType.FLOAT),
    )
    return squashed


def take_pixels(model: ir.Model, preprocessing: Preprocessing) -> None:
    """Replace the graph's normalised float [N, C, H, W] input with raw pixels."""
    old = model.graph.inputs[0]
    old.name = "normalised"
    image = ir.val("image", ir.DataType.UINT8, ["batch", *preprocessing.shape])
    edit = Editor(model, model.graph[0])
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
    tidy(model)


def fix_batch(model: ir.Model, size: int) -> ir.Model:
    """Set the batch size, and fold away the shape arithmetic that a free one needs."""
    forget_shapes(model)
    images = model.graph.inputs[0]
    assert images.shape is not None
    images.shape = ir.Shape([size, *images.shape[1:]])
    with quietly():
        return rewrite(tidy(optimizer.optimize(tidy(model))), [explicit_convolutions])


def forget_shapes(model: ir.Model) -> None:
    for node in model.graph:
        for value in node.outputs:
            value.shape = None


def _last_step(value: ir.Value) -> ir.Node | None:
    node = value.producer()
    while node is not None and node.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"):
        node = data_input(node).producer()
    return node
