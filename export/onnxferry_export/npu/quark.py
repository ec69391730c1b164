"""AMD's Quark, which lays out an NPU file and chooses its scales."""

import importlib.util
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry.errors import install_hint
from onnxferry.system.process_tree import process_tree
from onnxferry.system.processes import python_command, python_environment
from onnxferry_export.errors import LeftOutError
from onnxferry_export.graph.editing import clean_up, to_proto

_QUARK_SECONDS = 3600
_LOG_BYTES = 4000
_NEEDS_QUARK = (
    f"NPU files need AMD Quark ({install_hint('quark')}). Without it, Strix and Krackan NPUs can still "
    "run model.onnx, but Phoenix and Hawk Point NPUs cannot be used"
)


def missing_quark() -> str | None:
    spec = importlib.util.find_spec("quark")
    # Any folder of that name on the path has a spec, but with no origin.
    return _NEEDS_QUARK if spec is None or spec.origin is None else None


def quantize(model: ir.Model, normalised: Floats, preset: str, is_equalized: bool) -> ir.Model:
    """In another process and folder: Quark logs, compiles code and writes files where it runs."""
    command = [*python_command("onnxferry_export.npu.quark_job"), preset, "equalized" if is_equalized else "plain"]
    with tempfile.TemporaryDirectory(prefix="onnxferry-") as name:
        folder = Path(name)
        onnx.save(to_proto(model), folder / "float.onnx")
        np.save(folder / "images.npy", normalised)
        with (folder / "log").open("wb") as log, process_tree(command, python_environment(), folder, log) as job:
            try:
                status = job.wait(_QUARK_SECONDS)
            except subprocess.TimeoutExpired:
                raise LeftOutError(f"Quark did not finish within {_QUARK_SECONDS // 60} minutes") from None
        complaint = (folder / "log").read_bytes()[-_LOG_BYTES:].decode(errors="replace").strip()
        if status and "No module named 'quark.onnx'" in complaint:  # It is another package of that name.
            raise LeftOutError(_NEEDS_QUARK)
        if status or not (folder / "npu.onnx").exists():
            raise LeftOutError("Quark failed", complaint or f"it ended with the status {status}, and said nothing")
        quantized = ir.from_proto(onnx.load(folder / "npu.onnx"))
    quantized.graph.sort()
    return clean_up(quantized)
