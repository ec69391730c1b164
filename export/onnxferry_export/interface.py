"""Give a graph the input and output that every model file has: uint8 `image` in, `logits` out."""

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry.preprocessing import Preprocessing
from onnxferry_export.errors import ExportError
from onnxferry_export.graph import TO_NCHW, Editor, attribute, data_input, tidy

_TINY = 1e-30


def are_probabilities(scores: Floats) -> bool:
    return bool(scores.shape[1] > 1 and scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-4))


def give_logits(model: ir.Model, scores: Floats, classes: int) -> bool:
    """End the graph in one logit a class, judging by sample `scores`. Returns whether they were probabilities."""
    outputs = scores.shape[1]
    if outputs != classes and (outputs, classes) != (1, 2):
        raise ExportError(f"The model has {outputs} output{'s' * (outputs > 1)}, but there are {classes} labels.")
    edit, value = Editor(model), model.graph.outputs[0]
    value.name = "scores"
    last = _last_step(value)
    squashed = are_probabilities(scores) or (outputs == 1 and last is not None and last.op_type == "Sigmoid")
    if (
        squashed
        and last
        and (last.op_type == "Sigmoid" or attribute(last, "axis", -1) in (1, -1))
        and last.op_type in ("Sigmoid", "Softmax")
    ):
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
    value = edit.op("Transpose", edit.op("Cast", image, to=ir.DataType.FLOAT), perm=TO_NCHW)
    if mean.any():
        value = edit.op("Sub", value, mean)
    old.replace_all_uses_with(edit.op("Mul", value, 1 / std))
    model.graph.inputs[0] = image
    tidy(model)


def _last_step(value: ir.Value) -> ir.Node | None:
    node = value.producer()
    while node is not None and node.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"):
        node = data_input(node).producer()
    return node
