"""The Ryzen AI NPU's file: XINT8, made by AMD's Quark, for one image at a time."""

import importlib.util
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry.errors import install_hint
from onnxferry.system.processes import python_command, python_environment
from onnxferry_export.conversion.interface import fix_batch
from onnxferry_export.errors import LeftOutError
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.editing import clean_up, to_proto
from onnxferry_export.graph.head import without_outlier_score
from onnxferry_export.npu.operators import refused_operators

_PRESETS = {"XINT8": "Quark's XINT8", "XINT8_ADAROUND": "Quark's XINT8 and AdaRound"}
_QUARK_SECONDS = 3600
_NEEDS_QUARK = (
    f"it needs AMD Quark ({install_hint('quark')}). Without it, Strix and Krackan NPUs can still "
    "run model.onnx, but Phoenix and Hawk Point NPUs cannot be used"
)


def missing_quark() -> str | None:
    spec = importlib.util.find_spec("quark")
    # Any folder of that name on the path has a spec, but with no origin.
    return _NEEDS_QUARK if spec is None or spec.origin is None else None


def for_one_image(core: ir.Model) -> ir.Model:
    model = fix_batch(without_outlier_score(core), 1)  # The NPU takes no ReduceL2.
    model.graph.inputs[0].name = "image"
    return model


def unsupported_by_npu(core: ir.Model) -> str | None:
    return refused_operators(for_one_image(core))


def npu_candidates(core: ir.Model, normalised: Floats) -> Iterator[BuiltGraph]:
    model = for_one_image(core)
    # In another process and folder: Quark logs, compiles code and writes files where it runs.
    with tempfile.TemporaryDirectory(prefix="onnxferry-") as folder:
        onnx.save(to_proto(model), Path(folder, "float.onnx"))
        np.save(Path(folder, "images.npy"), normalised)
        for preset, method in _PRESETS.items():
            _run_quark(preset, folder)
            quantized = ir.from_proto(onnx.load(Path(folder, "npu.onnx")))
            quantized.graph.sort()
            yield BuiltGraph(clean_up(quantized), method)


def _run_quark(preset: str, folder: str) -> None:
    try:
        job = subprocess.run(
            [*python_command("onnxferry_export.npu.quark_job"), preset],
            cwd=folder,
            env=python_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_QUARK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise LeftOutError(f"Quark did not finish within {_QUARK_SECONDS // 60} minutes") from None
    complaint = job.stderr.decode(errors="replace").strip()
    if job.returncode and "No module named 'quark.onnx'" in complaint:  # It is another package of that name.
        raise LeftOutError(_NEEDS_QUARK)
    if job.returncode or not Path(folder, "npu.onnx").exists():
        raise LeftOutError("Quark failed", complaint or f"it ended with the status {job.returncode}, and said nothing")
