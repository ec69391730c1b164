"""Read an ONNX file's metadata, and vet its graph, without the `onnx` package or a session."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from onnxferry.errors import ModelError

# The fields of onnx.proto that we read: every route to a tensor or a node. All are declared as repeated,
# which also parses single ones and shows every copy of a field that a crafted file repeats.
_SCHEMA = {
    "Model": {
        "ir_version": (1, "int64"),
        "graph": (7, "Graph"),
        "metadata": (14, "Entry"),
        "function": (25, "Function"),
    },
    "Entry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Function": {"node": (7, "Node"), "attribute": (11, "Attribute")},
    "Graph": {"node": (1, "Node"), "initializer": (5, "Tensor"), "sparse": (15, "Sparse")},
    "Node": {"op_type": (4, "bytes"), "attribute": (5, "Attribute")},
    "Attribute": {
        "tensor": (5, "Tensor"),
        "graph": (6, "Graph"),
        "tensors": (10, "Tensor"),
        "graphs": (11, "Graph"),
        "sparse": (22, "Sparse"),
        "sparses": (23, "Sparse"),
    },
    "Sparse": {"values": (1, "Tensor"), "indices": (2, "Tensor")},
    "Tensor": {"data_location": (14, "int64")},
}


def vetted_metadata(content: bytes, name: str) -> dict[bytes, bytes]:
    """Parse `content`, refusing a graph that would make ONNX Runtime read other files or load code."""
    try:
        model = _model_class().FromString(content)
    except DecodeError:
        raise ModelError(f"{name} is not an ONNX model, or it is cut short.") from None
    if not (model.graph and model.ir_version):
        raise ModelError(f"{name} is {'not an ONNX model' if content else 'empty'}.")
    pending = [model]
    while pending:
        for field, values in pending.pop().ListFields():
            if field.message_type:
                pending += values
            elif field.name == "op_type" and b"EPContext" in values:
                raise ModelError(f"{name} holds code compiled for one device: use the model that it was made from.")
            elif field.name == "data_location" and any(values):
                raise ModelError(
                    f"{name} keeps its weights in a side file, which onnxferry does not read: "
                    "save it with its weights inside, as `torch.onnx.export(..., external_data=False)` does."
                )
    return {b"".join(entry.key): b"".join(entry.value) for entry in model.metadata}


@cache
def _model_class() -> Any:
    field_kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"int64": field_kinds.TYPE_INT64, "bytes": field_kinds.TYPE_BYTES}
    schema = descriptor_pb2.FileDescriptorProto(name="header.proto")
    for message_name, fields in _SCHEMA.items():
        message = schema.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            field = message.field.add(name=name, number=number, label=field_kinds.LABEL_REPEATED)
            field.type = scalars.get(kind, field_kinds.TYPE_MESSAGE)
            if kind not in scalars:
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
