"""A graph that will change no more, so that its bytes and its work are each found once."""

from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from onnxferry_export.graph.editing import to_bytes
from onnxferry_export.graph.work import Work


@dataclass(frozen=True)
class BuiltGraph:
    model: ir.Model
    method: str = ""
    """A few words on how it was made."""
    is_trained: bool = False
    """Whether its weights were trained for its format, which makes it a model in its own right."""

    @cached_property
    def content(self) -> bytes:
        return to_bytes(self.model)

    @cached_property
    def work(self) -> Work:
        return Work.of(self.model)
