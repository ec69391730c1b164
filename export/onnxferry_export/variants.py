"""The optional files of a model folder, and the gate that each must pass."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnxferry.arrays import Floats
from onnxferry.errors import OutputError, first_line
from onnxferry.metadata import CLEAR_GAIN, ModelInfo, Tradeoff
from onnxferry.probes import probe_images
from onnxferry_export.confidence import fit_temperature, unfamiliar_threshold
from onnxferry_export.errors import LeftOutError
from onnxferry_export.evidence import Evidence
from onnxferry_export.fp16 import fp16_candidates
from onnxferry_export.fp32 import Fp32
from onnxferry_export.gate import Gate
from onnxferry_export.graph import to_bytes
from onnxferry_export.int8 import Int8Search
from onnxferry_export.npu import npu_candidates
from onnxferry_export.running import Runner, cpu_runner, npu_runner, run_all
from onnxferry_export.sealing import seal
from onnxferry_export.work import Work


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
    """The first candidate that the runtime would prefer to fp32, or else the first that passes the gate.

    Raises LeftOutError with the last objection.
    """
    try:
        return _best_candidate(kind, inputs)
    except LeftOutError:
        raise
    except OSError as error:  # A full disk is no reason to replace a whole export with a lesser one.
        raise OutputError(f"Cannot write temporary files in {tempfile.gettempdir()}: {first_line(error)}.") from error
    except Exception as error:  # A converter that trips on an unusual graph must not cost the fp32 file.
        raise LeftOutError("converting it failed", str(error) or type(error).__name__) from error


def _best_candidate(kind: str, inputs: Inputs) -> tuple[bytes, ModelInfo]:
    preprocessing, gate, original = inputs.info.preprocessing, inputs.gate, Work.of(inputs.fp32.model)
    objection: str | None = "there is no way to make it"
    best = None
    for model, method in VARIANTS[kind](inputs):
        gains = Work.of(model).gain_on_cpu(original) if kind == "int8" else original.gain_on_accelerator()
        if best and gains[0] < CLEAR_GAIN:  # Later candidates are slower still.
            break
        content = to_bytes(model)
        run = npu_runner(content, preprocessing) if kind == "npu" else cpu_runner(content, preprocessing.size)
        logits = run_all(run, inputs.evidence.gate.batches())
        if objection := gate.early_objection(logits):
            continue
        logits = with_views(logits, run, inputs.evidence)
        if objection := gate.objection(logits):
            continue
        doubt = gate.doubt(logits)
        if best is None or doubt is None:
            tradeoff = Tradeoff(doubt is None, *gains)
            info = replace(
                calibrated(inputs.info, logits, gate),
                kind=kind,
                input="float32 NCHW" if kind == "npu" else "uint8 NHWC",
                probe_logits=run(probe_images(preprocessing.shape)).tolist(),
                notes=_notes(kind, method, gate.summary(logits) if len(logits) > gate.count else None, doubt, tradeoff),
                tradeoff=tradeoff,
            )
            best = seal(model, info), info
        if doubt is None or not gate.can_vouch or kind != "int8" or gains[0] < CLEAR_GAIN:
            break
    if best is None:
        raise LeftOutError(str(objection))
    return best


def _notes(kind: str, method: str, summary: str | None, doubt: str | None, tradeoff: Tradeoff) -> list[str]:
    notes = [f"made with {method}."] * bool(method) + [f"{summary}."] * bool(summary)
    if doubt:
        notes.append(f"it runs only when asked for, since {doubt}.")
    elif kind == "int8" and tradeoff.latency_gain < CLEAR_GAIN:
        use = "for throughput, or when asked for" if tradeoff.throughput_gain >= CLEAR_GAIN else "when asked for"
        notes.append(f"it runs only {use}, since on one image it is not clearly faster than fp32.")
    return notes


def with_views(logits: Floats, run: Runner, evidence: Evidence) -> Floats:
    return np.concatenate([logits, *map(run, evidence.views())])


def calibrated(info: ModelInfo, logits: Floats, gate: Gate) -> ModelInfo:
    """`info` with what the validation images show about the file that gave `logits`."""
    info, own = replace(info, validation=gate.measure(logits)), logits[: gate.count]
    if gate.targets is None:
        return info
    temperature = fit_temperature(own, gate.targets, gate.is_held_out)
    return replace(info, temperature=temperature, unfamiliar_below=unfamiliar_threshold(own))
