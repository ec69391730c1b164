"""Turn a finished graph into a model file: scrubbed, described and checked."""

from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

from onnxferry.errors import first_line
from onnxferry.model.folder import ModelFile
from onnxferry.model.metadata import ModelInfo
from onnxferry_export.errors import ExportError
from onnxferry_export.graph.editing import OPSET, ORT_DOMAIN, to_proto

_PRIVATE_FIELDS = ("doc_string", "metadata_props")  # PyTorch puts paths and stack traces in these.


def finalize(model: ir.Model, info: ModelInfo) -> ModelFile:
    proto = to_proto(model)
    for message in _messages(proto):
        for name in _PRIVATE_FIELDS:
            if name in message.DESCRIPTOR.fields_by_name:
                message.ClearField(name)
    del proto.opset_import[:]
    proto.opset_import.add(domain="", version=OPSET)
    if any(node.domain == ORT_DOMAIN for node in model.graph):
        proto.opset_import.add(domain=ORT_DOMAIN, version=1)
    proto.producer_name, proto.producer_version, proto.graph.name = "onnxferry", "", "classifier"
    for key, text in info.to_entries().items():
        proto.metadata_props.add(key=key, value=text)
    content: bytes = proto.SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"The graph is not valid in opset {OPSET}: {first_line(error)}.") from error
    return ModelFile(info.variant.file_name, content, info)


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type and field.is_repeated:
            for child in getattr(message, field.name):
                yield from _messages(child)
        elif field.message_type and message.HasField(field.name):
            yield from _messages(getattr(message, field.name))
