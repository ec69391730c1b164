"""The end of a classifier's graph: its last layer, and any outlier score that is added to all its logits alike."""

import onnx_ir as ir

from onnxferry.model.folder import OUTPUT
from onnxferry_export.graph.editing import clean_up, data_input, image_shape
from onnxferry_export.graph.layers import Layer, as_layer

_AFTER_HEAD = ("Add", "Mul", "Div", "Reshape", "Flatten", "LogSoftmax", "QuantizeLinear", "DequantizeLinear")


def class_scores(model: ir.Model) -> ir.Value:
    """The logits before any outlier score. They give the same probabilities."""
    logits = model.graph.outputs[0]
    last = logits.producer()
    if last is not None and last.op_type == "Add":
        for scores, offset in (last.inputs, last.inputs[::-1]):
            is_shared = offset is not None and offset.producer() is not None and image_shape(offset) == (1,)
            if is_shared and scores is not None and scores.producer() and image_shape(scores) == image_shape(logits):
                return scores
    return logits


def find_head(model: ir.Model) -> Layer | None:
    head = as_layer(class_scores(model).producer())
    return None if head is None or head.is_conv else head


def features_before_head(model: ir.Model) -> ir.Value | None:
    """What a linear last layer reads, also in a quantized graph, unless that is only the image."""
    varying: dict[ir.Value | None, int] = dict.fromkeys(model.graph.inputs, 0)  # How many layers come before each.
    for node in model.graph:
        if node.op_type != "Shape" and (depths := [varying[each] for each in node.inputs if each in varying]):
            varying |= dict.fromkeys(
                node.outputs, max(depths) + (node.op_type in ("Conv", "Gemm", "MatMul") or node.domain != "")
            )
    value = class_scores(model)
    while (last := value.producer()) is not None:
        operands = [each for each in last.inputs if each is not None and each in varying]
        if len(operands) != 1 or last.op_type not in (*_AFTER_HEAD, "Gemm", "MatMul"):
            return None
        value = operands[0]
        if last.op_type not in _AFTER_HEAD:
            return value if varying[value] else None
    return None


def without_outlier_score(model: ir.Model) -> ir.Model:
    """A copy."""
    copy = model.clone()
    return _ending_at(copy, class_scores(copy))


def up_to_features(model: ir.Model) -> ir.Model:
    """A copy that gives what the last layer reads, in place of the logits."""
    copy = model.clone()
    head = class_scores(copy).producer()
    assert head is not None
    return _ending_at(copy, data_input(head))


def _ending_at(model: ir.Model, value: ir.Value) -> ir.Model:
    logits = model.graph.outputs[0]
    if value is not logits:
        model.graph.outputs[0] = value
        logits.name, value.name = "unused", OUTPUT
    return clean_up(model)


def outlier_score_nodes(model: ir.Model) -> list[ir.Node]:
    """Those that the class scores do not need."""
    needed, pending = set(), [class_scores(model).producer()]
    while pending:
        if (node := pending.pop()) is not None and node not in needed:
            needed.add(node)
            pending += node.predecessors()
    return [node for node in model.graph if node not in needed]
