"""Read what an ONNX file says of itself, and vet its graph, without the `onnx` package or a session."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from onnxferry.errors import ModelError

# The fields of onnx.proto that we read, with every route to a tensor or a node. All are declared as repeated,
# which also parses single ones and shows every copy of a field that a crafted file repeats.
_SCHEMA = {
    "Model": {
        "ir_version": (1, "int64"),
        "producer": (2, "bytes"),
        "graph": (7, "Graph"),
        "opset": (8, "Opset"),
        "metadata": (14, "Entry"),
        "function": (25, "Function"),
    },
    "Opset": {"domain": (1, "bytes"), "version": (2, "int64")},
    "Entry": {"key": (1, "bytes"), "value": (2, "bytes")},
    "Function": {"node": (7, "Node"), "attribute": (11, "Attribute")},
    "Graph": {
        "node": (1, "Node"),
        "initializer": (5, "Tensor"),
        "input": (11, "Value"),
        "output": (12, "Value"),
        "sparse": (15, "Sparse"),
    },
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
    "Tensor": {
        "data_type": (2, "int64"),
        "name": (8, "bytes"),
        "external_data": (13, "Entry"),
        "data_location": (14, "int64"),
    },
    "Value": {"name": (1, "bytes"), "type": (2, "Type")},
    "Type": {"tensor": (1, "TensorType")},
    "TensorType": {"element": (1, "int64"), "shape": (2, "Shape")},
    "Shape": {"dimension": (1, "Dimension")},
    "Dimension": {"size": (1, "int64"), "name": (2, "bytes")},
}
_DTYPES = dict(
    enumerate(
        "float32 uint8 int8 uint16 int16 int32 int64 str bool float16 float64 uint32 uint64".split(),  # noqa: SIM905
        start=1,
    )
)


class TensorSpec(NamedTuple):
    name: str
    dtype: str | None
    """NumPy's name. None for a sequence, a map, or a type that NumPy lacks."""
    shape: tuple[int | str, ...] | None
    """A free dimension is its name, which may be empty. None if even the rank is free."""

    def __str__(self) -> str:
        sizes = "any shape" if self.shape is None else ", ".join(str(size) or "?" for size in self.shape)
        return f"{self.dtype} [{sizes}]" if self.dtype else "not a tensor that NumPy has"


@dataclass(frozen=True)
class Header:
    metadata: dict[bytes, bytes]
    inputs: list[TensorSpec]
    """Without those that have a default in the file."""
    outputs: list[TensorSpec]
    operators: Counter[str]
    weight_types: set[str | None]
    side_files: list[str]
    """As the file names them."""
    ir_version: int
    opsets: dict[str, int]
    producer: str


def read_header(content: bytes, name: str) -> Header:
    """Parse `content`, refusing a graph that would make ONNX Runtime load code."""
    try:
        model = _model_class().FromString(content)
    except DecodeError:
        raise ModelError(f"{name} is not an ONNX model, or it is cut short.") from None
    if not (model.graph and model.ir_version):
        raise ModelError(f"{name} is {'not an ONNX model' if content else 'empty'}.")
    operators, weight_types, side_files, pending = Counter[str](), set[int](), set[str](), [model]
    while pending:
        message = pending.pop()
        for field, values in message.ListFields():
            if field.message_type:
                pending += values if field.name not in ("input", "output") else ()
            elif field.name == "op_type":
                operators.update(_text([value]) for value in values)
            elif field.name == "data_type":
                weight_types.update(values)
            elif field.name == "data_location" and any(values):
                places = [entry.value for entry in message.external_data if b"location" in entry.key]
                side_files.update([_text([each]) for place in places for each in place] or [""])
    if "EPContext" in operators:
        raise ModelError(f"{name} holds code compiled for one device: use the model that it was made from.")
    graph = model.graph[-1]
    weights = {_text(tensor.name) for tensor in graph.initializer}
    return Header(
        {b"".join(entry.key): b"".join(entry.value) for entry in model.metadata},
        [spec for spec in map(_spec, graph.input) if spec.name not in weights],
        list(map(_spec, graph.output)),
        operators,
        {_DTYPES.get(each) for each in weight_types},
        sorted(side_files),
        model.ir_version[-1],
        {_text(opset.domain) or "ai.onnx": max(opset.version, default=0) for opset in model.opset},
        _text(model.producer),
    )


def vetted_metadata(content: bytes, name: str) -> dict[bytes, bytes]:
    """For a file that must stand alone."""
    header = read_header(content, name)
    if header.side_files:
        raise ModelError(
            f"{name} keeps its weights in a side file, which a classifier's file must not: "
            "save it with its weights inside, as `torch.onnx.export(..., external_data=False)` does."
        )
    return header.metadata


def with_output(content: bytes, name: str, shape: Sequence[int | str]) -> bytes:
    """The model with one of its float tensors as a further output. Protobuf merges a message that is appended."""
    addition = _model_class()()
    tensor = addition.graph.add().output.add(name=[name.encode()]).type.add().tensor.add(element=[1])
    dimensions = tensor.shape.add().dimension
    for size in shape:
        dimensions.add(size=[size]) if isinstance(size, int) else dimensions.add(name=[size.encode()])
    return content + bytes(addition.SerializeToString())


def _text(copies: Any) -> str:
    return str(copies[-1], "utf-8", "replace") if copies else ""


def _spec(value: Any) -> TensorSpec:
    for tensor in (each for kind in value.type for each in kind.tensor):
        sizes = (
            each.size[-1] if each.size and each.size[-1] >= 0 else _text(each.name)
            for shape in tensor.shape
            for each in shape.dimension
        )
        dtype = _DTYPES.get(max(tensor.element, default=0))
        return TensorSpec(_text(value.name), dtype, tuple(sizes) if tensor.shape else None)
    return TensorSpec(_text(value.name), None, None)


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
