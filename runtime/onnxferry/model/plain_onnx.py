"""An ONNX classifier from elsewhere: what its input is, and how to feed it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Floats, in_batches_of
from onnxferry.errors import ModelError
from onnxferry.model.folder import read_onnx_bytes
from onnxferry.model.header import vetted_metadata
from onnxferry.model.metadata import METADATA_KEY
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.ort import describe_failure, open_session, session_options

_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}


def is_plain_onnx(path: Path) -> bool:
    """Whether this is an ONNX file that onnxferry did not write."""
    return path.is_file() and METADATA_KEY.encode() not in vetted_metadata(read_onnx_bytes(path), str(path))


@dataclass(frozen=True)
class PlainOnnx:
    name: str
    content: bytes = field(repr=False)
    input_name: str
    dtype: str
    channels_last: bool
    channels: int
    batch: int | None
    size: tuple[int, int] | None
    """None where the file leaves it free."""
    metadata: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "PlainOnnx":
        content = read_onnx_bytes(path)
        entries = vetted_metadata(content, str(path))
        try:
            session = open_session(content, session_options(1))
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise ModelError(f"Cannot open {path}: {describe_failure(error)}.") from error
        inputs, outputs = session.get_inputs(), session.get_outputs()
        if len(inputs) != 1 or len(outputs) != 1:
            raise ModelError(
                f"{path} has {len(inputs)} input(s) and {len(outputs)} output(s); a classifier has one of each."
            )
        shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        if len(shape) != 4 or inputs[0].type not in _TYPES or (shape[1] in (1, 3)) == (shape[3] in (1, 3)):
            raise ModelError(
                f"{path} takes {inputs[0].type} {inputs[0].shape}, which is not clearly a batch of grey or RGB images."
            )
        channels_last = shape[3] in (1, 3)
        channels, (height, width) = (shape[3], shape[1:3]) if channels_last else (shape[1], shape[2:])
        size = (height, width) if height and width else None
        metadata = {key.decode(errors="replace"): value.decode(errors="replace") for key, value in entries.items()}
        dtype = _TYPES[inputs[0].type]
        return cls(str(path), content, inputs[0].name, dtype, channels_last, channels or 0, shape[0], size, metadata)

    def arrange(self, normalised: Floats) -> NDArray[Any]:
        """From float [N, C, H, W] to the layout and type of the input."""
        batch = normalised.transpose(0, 2, 3, 1) if self.channels_last else normalised
        return np.ascontiguousarray(batch.round().clip(0, 255) if self.dtype == "uint8" else batch, self.dtype)

    def scores(self, normalised: Floats) -> Floats:
        """The file's own outputs, whatever its batch size."""
        session = open_session(self.content, session_options(usable_cpus()))
        step = self.batch or 1
        try:
            parts = [
                session.run(None, {self.input_name: self.arrange(rows)})[0] for rows in in_batches_of(step, normalised)
            ]
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise ModelError(f"{self.name} fails on images of this size: {describe_failure(error)}.") from error
        first = np.asarray(parts[0])
        if (
            first.dtype.kind != "f"
            or first.shape[:1] != (step,)
            or first.size != step * max(first.shape[1:], default=1)
        ):
            raise ModelError(f"{self.name} returns {first.dtype} {list(first.shape)}, not a score for each class.")
        return np.concatenate(parts).reshape(step * len(parts), -1)[: len(normalised)].astype(np.float32)
