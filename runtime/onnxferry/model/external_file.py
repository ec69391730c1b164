"""Any ONNX file, run as it is. Its reference is the CPU's answer for one example."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxferry.arrays import Tensors
from onnxferry.errors import ModelError, SettingError
from onnxferry.model.example_inputs import INTEGER_BOUNDS, Shapes, generated_inputs, require_shape
from onnxferry.model.header import Header, read_header
from onnxferry.model.onnx_file import OnnxFile, Signature, read_onnx_bytes
from onnxferry.model.output_error import output_error
from onnxferry.model.variants import FP32, VARIANTS, Variant
from onnxferry.system.ort import describe_failure, open_session, session_options
from onnxferry.system.storage import StrPath

Feeds = Mapping[str, NDArray[Any]]

_QUANTIZED = re.compile("Quant|quantizeLinear|Integer|^QLinear|^QGemm|^QAttention|NBits")
_RANDOM = re.compile("^Random|Multinomial|Bernoulli")
_SELECTING = {"NonMaxSuppression", "NonZero", "TopK", "Unique", "Compress"}


@dataclass(frozen=True)
class VettedOnnx:
    """A file that loads no code, and reads nothing outside its own folder."""

    name: str
    content: bytes = field(repr=False)
    header: Header
    path: Path | None = None
    side_files: tuple[Path, ...] = ()
    side_file_dates: tuple[tuple[int, int], ...] = ()
    """They may be gigabytes, so their sizes and dates stand for them."""

    @classmethod
    def read(cls, source: StrPath | bytes) -> "VettedOnnx":
        if isinstance(source, bytes):
            header = read_header(source, "the model")
            if header.side_files:
                raise ModelError("The model keeps its weights in a side file, so give its path and not its bytes.")
            return cls("the model", source, header)
        if not isinstance(source, str | os.PathLike):
            raise ModelError(f"The model must be a path or bytes, not {type(source).__name__}.")
        content, path = read_onnx_bytes(Path(source)), Path(source).absolute()
        header = read_header(content, str(source))
        side_files = tuple(_side_file(path, name) for name in header.side_files)
        return cls(path.name, content, header, path, side_files, _dates(side_files))

    @property
    def source(self) -> bytes | str:
        if _dates(self.side_files) != self.side_file_dates:
            raise ModelError(f"A side file of {self.name} has changed since it was opened")
        return str(self.path) if self.side_files else self.content

    @property
    def numeric_dtypes(self) -> list[np.dtype[Any]] | None:
        """The inputs', if all are tensors of numbers."""
        names = [spec.dtype for spec in self.header.inputs]
        return None if {None, "str"} & set(names) else [np.dtype(name) for name in names]

    @property
    def size(self) -> int:
        return len(self.content) + sum(path.stat().st_size for path in self.side_files)

    @property
    def precision(self) -> str:
        if any(map(_QUANTIZED.search, self.header.operators)):
            return "int8"
        return "fp16" if "float16" in self.header.weight_types else "fp32"

    def sha256(self) -> str:
        """Of the file, followed by its side files."""
        digest = hashlib.sha256(self.content)
        for path in self.side_files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def require_inputs(self, feeds: Feeds) -> None:
        """Name the input that the graph cannot take, if its description shows one."""
        names = [spec.name for spec in self.header.inputs]
        if not isinstance(feeds, Mapping):
            raise SettingError(f"The inputs must be a dict of arrays by name: {', '.join(names)}.")
        if set(feeds) != set(names):
            raise SettingError(f"{self.name} takes {', '.join(names)}, and got {', '.join(map(str, feeds)) or 'none'}.")
        for spec in (spec for spec in self.header.inputs if spec.dtype):
            tensor = feeds[spec.name]
            if not isinstance(tensor, np.ndarray):
                raise SettingError(f"The input {spec.name!r} must be a NumPy array, not {type(tensor).__name__}.")
            if not (tensor.dtype.kind in "OU" if spec.dtype == "str" else tensor.dtype == spec.dtype):
                raise SettingError(f"The input {spec.name!r} is {spec}, not {tensor.dtype}.")
            if tensor.dtype == object and not all(isinstance(each, str) for each in tensor.flat):
                raise SettingError(f"The input {spec.name!r} is {spec}, and holds something other than str.")
            require_shape(spec, tensor.shape)


@dataclass(frozen=True)
class ExternalFile(OnnxFile):
    onnx: VettedOnnx
    example: Feeds = field(repr=False)
    reference: Tensors = field(repr=False)
    is_random: tuple[bool, ...]
    """For each output, whether two runs on the CPU differ. No value of such an output can be checked."""

    @property
    def source(self) -> bytes | str:
        return self.onnx.source

    @cached_property
    def digest(self) -> str:
        """A verdict holds for one example."""
        digest = hashlib.sha256(self.content)
        dates = list(zip(map(str, self.onnx.side_files), self.onnx.side_file_dates, strict=True))
        digest.update(ascii([dates, [np.shape(tensor) for tensor in self.probes()[0]]]).encode())
        return digest.hexdigest()

    @cached_property
    def variant(self) -> Variant:
        precision = self.onnx.precision
        return replace(FP32, precision=precision, probe_tolerance=VARIANTS[precision].probe_tolerance)

    @cached_property
    def signature(self) -> Signature:
        names = (tuple(spec.name for spec in specs) for specs in (self.onnx.header.inputs, self.onnx.header.outputs))
        return Signature(next(names), next(names), is_finite=all(map(_is_finite, self.reference)))

    def probes(self) -> tuple[Tensors, Tensors]:
        return [self.example[name] for name in self.signature.inputs], self.reference

    def error(self, outputs: Tensors, expected: Tensors) -> float:
        is_selection = bool(_SELECTING & self.onnx.header.operators.keys())
        errors = (
            output_error(found, wanted, is_selection)
            for found, wanted, is_random in zip(outputs, expected, self.is_random, strict=True)
            if isinstance(wanted, np.ndarray) and not is_random
        )
        return max(errors, default=0.0)

    def free_dimensions(self) -> dict[str, int]:
        return {
            name: size
            for spec in self.onnx.header.inputs
            for name, size in zip(spec.shape or (), np.shape(self.example[spec.name]), strict=False)
            if name and isinstance(name, str)
        }


class CpuReference:
    """One session, to answer as many examples as are needed."""

    def __init__(self, onnx: VettedOnnx, threads: int) -> None:
        self._onnx = onnx
        try:
            self._session = open_session(onnx.source, session_options(threads))
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise ModelError(f"Cannot open {onnx.name}: {describe_failure(error)}.") from error

    def on_example(self, example: Feeds) -> ExternalFile:
        onnx = self._onnx
        onnx.require_inputs(example)
        example = {name: tensor.copy() for name, tensor in example.items()}
        try:
            outputs = self._session.run(None, example)
            again = self._session.run(None, example) if any(map(_RANDOM.search, onnx.header.operators)) else outputs
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            raise ModelError(f"{onnx.name} fails on those inputs, on the CPU: {describe_failure(error)}.") from error
        is_random = tuple(a is not b and not np.array_equal(a, b) for a, b in zip(outputs, again, strict=True))
        return ExternalFile(onnx.name, onnx.content, onnx, example, outputs, is_random)

    def on_generated(self, shapes: Shapes) -> ExternalFile:
        specs = self._onnx.header.inputs
        for bound in INTEGER_BOUNDS[:-1] if any("int" in str(spec.dtype) for spec in specs) else ():
            with suppress(ModelError):
                return self.on_example(generated_inputs(specs, shapes, bound))
        try:
            return self.on_example(generated_inputs(specs, shapes, INTEGER_BOUNDS[-1]))
        except ModelError as error:
            raise ModelError(f"{error} They were generated: give real ones, with --inputs or as an example.") from error


def _dates(paths: Sequence[Path]) -> tuple[tuple[int, int], ...]:
    return tuple((stats.st_size, stats.st_mtime_ns) for stats in map(Path.stat, paths))


def _is_finite(output: object) -> bool:
    return isinstance(output, np.ndarray) and (output.dtype.kind != "f" or bool(np.isfinite(output).all()))


def _side_file(model: Path, name: str) -> Path:
    """In Hugging Face's cache, the model and its side files are links into one folder of blobs."""
    path, written = model.parent / name, PureWindowsPath(name)
    is_plain = name and "\0" not in name and not written.anchor and ".." not in written.parts
    if not (is_plain and any(map(path.resolve().is_relative_to, (model.parent.resolve(), model.resolve().parent)))):
        raise ModelError(f"{model.name} keeps weights in {name!r}, which is outside its folder, so it is refused.")
    if not path.is_file():
        raise ModelError(f"{model.name} keeps weights in the side file {name}, which is not beside it.")
    return path
