"""Make an ONNX classifier from elsewhere one file, whose one output is its scores."""

import json
import re

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from onnxferry.data.dataset import listed
from onnxferry.errors import ModelError
from onnxferry.model.external_file import VettedOnnx
from onnxferry.model.onnx_file import MAX_FILE_BYTES
from onnxferry_export.graph.editing import attribute, data_input

_NAMES_OF_SCORES = ("logit", "prob|score|softmax|pred|conf")  # The likeliest first.


def standalone(original: VettedOnnx) -> bytes:
    if original.precision == "int8":
        raise ModelError(
            f"{original.name} is already quantized, so no fp32 file can be made from it: export the float model "
            "that it came from. `onnxferry bench` and `onnxferry.Session` run it as it is."
        )
    if original.size > MAX_FILE_BYTES:
        raise ModelError(f"{original.name} is over the limit of 2 GB for a classifier.")
    outputs = original.header.outputs
    if not original.side_files and len(outputs) == 1 and outputs[0].dtype:
        return original.content
    proto = onnx.load_from_string(original.content)
    for value in (*proto.graph.output, *proto.graph.value_info):
        if not value.type.HasField("tensor_type"):  # The IR has no type for a map.
            value.ClearField("type")
    model = ir.from_proto(proto)
    if original.path and original.side_files:
        # The files that were vetted, wherever their links lead.
        for tensor in _external_tensors(model):
            place = (original.path.parent / tensor.location).resolve()
            tensor.base_dir, tensor._location = place.parent, place.name
        ir.external_data.load_to_model(model)
    model.graph.outputs[:] = [_scores(model, original.name)]
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    content: bytes = ir.to_proto(model).SerializeToString()
    return content


def _external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    weights = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    return [tensor for tensor in weights if isinstance(tensor, ir.ExternalTensor)]


def _scores(model: ir.Model, name: str) -> ir.Value:
    """Not a label or features beside them. A table of scores by name gives the labels too."""
    for node in (value.producer() for value in model.graph.outputs):
        if node is not None and node.op_type == "ZipMap":
            if labels := attribute(node, "classlabels_strings"):
                model.metadata_props["classlabels"] = json.dumps(labels, ensure_ascii=False)
            data_input(node).type = ir.TensorType(ir.DataType.FLOAT)
            return data_input(node)
    floats = [value for value in model.graph.outputs if value.dtype and value.dtype.is_floating_point()]
    named = ([value for value in floats if re.search(words, value.name or "", re.I)] for words in _NAMES_OF_SCORES)
    found = next(filter(None, named), floats)
    if len(found) != 1:
        names = listed([value.name or "" for value in model.graph.outputs])
        raise ModelError(f"{name} has the outputs {names}, and it is not clear that one holds a score for each class.")
    return found[0]
