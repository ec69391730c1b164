"""An ONNX classifier from elsewhere: what its input is, and how to feed it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Floats, in_batches_of
from onnxferry.errors import ModelError
from onnxferry.model.header import read_header
from onnxferry.model.metadata import METADATA_KEY
from onnxferry.model.onnx_file import read_onnx_bytes
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.ort import describe_failure, open_session, session_options

_TYPES = ("float32", "float16", "float64", "uint8")
_LAYOUTS = ("NCHW", "NHWC", "NHW")
_SIZE_TO_TRY = (224, 224)


def is_plain_onnx(path: Path) -> bool:
    """Whether this is an ONNX file that onnxferry did not write."""
    return path.is_file() and METADATA_KEY.encode() not in read_header(read_onnx_bytes(path), str(path)).metadata


@dataclass(frozen=True)
class PlainOnnx:
    name: str
    content: bytes = field(repr=False)
    input_name: str
    dtype: str
    layout: str
    """`NCHW`, `NHWC`, or `NHW` for grey images."""
    channels: int
    batch: int | None
    size: tuple[int, int] | None
    """None where the file leaves it free."""
    metadata: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, content: bytes, name: str, size: tuple[int, int] | None, channels: int | None) -> "PlainOnnx":
        """For a file with one output. `size` and `channels` are what is known, in case it leaves them free."""
        header = read_header(content, name)
        if len(header.inputs) != 1:
            raise ModelError(f"{name} has {len(header.inputs)} inputs; a classifier has one.")
        (spec,) = header.inputs
        shape = [each if isinstance(each, int) and each > 0 else None for each in spec.shape or [""] * 4]
        metadata = {
            key.decode(errors="replace"): value.decode(errors="replace") for key, value in header.metadata.items()
        }
        readings = [
            cls(name, content, spec.name, spec.dtype, layout, count, sizes["N"], _size_of(sizes), metadata)
            for layout in _LAYOUTS
            if spec.dtype is not None and spec.dtype in _TYPES and len(layout) == len(shape)
            for sizes in [{"C": 1, **dict(zip(layout, shape, strict=True))}]
            for count in (3, 1)
            if sizes["C"] == count or (sizes["C"] is None and channels in (None, count))
        ]
        if not readings:
            raise ModelError(f"{name} takes {spec}, which is not clearly a batch of grey or RGB images.")
        if len(readings) == 1:
            return readings[0]
        working = [each for each in readings if each._runs(size or _SIZE_TO_TRY)]
        if len(working) != 1:
            advice = "give its --channels" if working else "give its --size"
            raise ModelError(
                f"{name} takes {spec}, and trying it does not show which axis holds the colours: {advice}."
            )
        return working[0]

    def _runs(self, size: tuple[int, int]) -> bool:
        try:
            self.scores(np.zeros((1, self.channels, *(self.size or size)), np.float32))
        except ModelError:
            return False
        return True

    def arrange(self, normalised: Floats) -> NDArray[Any]:
        """From float [N, C, H, W] to the layout and type of the input."""
        batch = normalised[:, 0] if self.layout == "NHW" else np.einsum(f"NCHW->{self.layout}", normalised)
        return np.ascontiguousarray(batch.round().clip(0, 255) if self.dtype == "uint8" else batch, self.dtype)

    def scores(self, normalised: Floats) -> Floats:
        """The file's own outputs, whatever its batch size."""
        try:
            session = open_session(self.content, session_options(usable_cpus()))
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise ModelError(f"Cannot open {self.name}: {describe_failure(error)}.") from error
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


def _size_of(sizes: dict[str, int | None]) -> tuple[int, int] | None:
    height, width = sizes["H"], sizes["W"]
    return (height, width) if height and width else None
