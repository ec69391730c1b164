"""The optional files of a model folder, and the gate that each must pass."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry.errors import OnnxFerryError, OutputError, first_line
from onnxferry.metadata import ModelInfo
from onnxferry.probes import probe_images
from onnxferry.providers.trial import describe_failure
from onnxferry_export.confidence import fit_temperature, unfamiliar_threshold
from onnxferry_export.errors import LeftOutError
from onnxferry_export.evidence import Evidence
from onnxferry_export.fp16 import fp16_candidates
from onnxferry_export.fp32 import Fp32
from onnxferry_export.gate import Gate
from onnxferry_export.graph import to_bytes
from onnxferry_export.int8 import Int8Search
from onnxferry_export.npu import npu_candidates
from onnxferry_export.running import cpu_runner, npu_runner, run_all
from onnxferry_export.sealing import seal


@dataclass(frozen=True)
class Inputs:
    """What a variant is made from."""

    fp32: Fp32
    info: ModelInfo
    evidence: Evidence
    gate: Gate


Candidates = Iterator[tuple[ir.Model, str]]
"""Graphs to try in turn, each with a few words on how it was made."""

VARIANTS: dict[str, Callable[[Inputs], Candidates]] = {
    "int8": lambda given: Int8Search(given.fp32.model, given.evidence, given.gate).candidates(),
    "fp16": lambda given: fp16_candidates(given.fp32.model, given.evidence.calibration),
    "npu": lambda given: npu_candidates(
        given.fp32.core, given.info.preprocessing.normalise(given.evidence.calibration)
    ),
}


def make_variant(kind: str, inputs: Inputs) -> tuple[bytes, ModelInfo]:
    """The first candidate that passes the gate. Raises LeftOutError with the last objection."""
    preprocessing = inputs.info.preprocessing
    objection: str | None = "there is no way to make it"
    try:
        for model, method in VARIANTS[kind](inputs):
            content = to_bytes(model)
            run = npu_runner(content, preprocessing) if kind == "npu" else cpu_runner(content, preprocessing.size)
            logits = run_all(run, inputs.evidence.gate.batches())
            objection = inputs.gate.objection(logits)
            if objection is None:
                info = replace(
                    calibrated(inputs.info, logits, inputs.gate),
                    kind=kind,
                    input="float32 NCHW" if kind == "npu" else "uint8 NHWC",
                    probe_logits=run(probe_images(preprocessing.shape)).tolist(),
                    notes=[f"made with {method}."] if method else [],
                )
                return seal(model, info), info
    except OSError as error:  # A full disk is no reason to replace a whole export with a lesser one.
        raise OutputError(f"Cannot write temporary files in {tempfile.gettempdir()}: {first_line(error)}.") from error
    except OnnxFerryError as error:
        raise LeftOutError(str(error).rstrip(".")) from error
    except Exception as error:  # A converter that trips on an unusual graph must not cost the fp32 file.
        raise LeftOutError(f"converting it failed ({describe_failure(error)})") from error
    raise LeftOutError(objection)


def calibrated(info: ModelInfo, logits: Floats, gate: Gate) -> ModelInfo:
    """`info` with what the validation images show about the file that gave `logits`."""
    info = replace(info, validation=gate.measure(logits))
    if gate.targets is None:
        return info
    temperature = fit_temperature(logits, gate.targets)
    return replace(info, temperature=temperature, unfamiliar_below=unfamiliar_threshold(logits))
