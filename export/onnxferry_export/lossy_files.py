"""Build each lossy file, and put it through the gate."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnxferry.arrays import Floats
from onnxferry.errors import OutputError, first_line
from onnxferry.model.folder import ModelFile
from onnxferry.model.metadata import Features, ModelInfo, Tradeoff
from onnxferry.model.probes import probe_images
from onnxferry.model.variants import CLEAR_GAIN, PIXELS, VARIANTS, Variant
from onnxferry.system.progress import Progress
from onnxferry_export.builders import BUILDERS, Inputs
from onnxferry_export.errors import LeftOutError
from onnxferry_export.fp32 import Fp32
from onnxferry_export.graph.built import BuiltGraph
from onnxferry_export.graph.finalize import finalize
from onnxferry_export.graph.running import variant_runner
from onnxferry_export.graph.work import Work
from onnxferry_export.verify.baseline import Baseline
from onnxferry_export.verify.confidence import unfamiliar_notes, with_calibrated_confidence
from onnxferry_export.verify.embeddings import matching_features
from onnxferry_export.verify.evidence import Evidence
from onnxferry_export.verify.gate import ENOUGH_TO_ESTIMATE, AccuracyGate, BudgetGate, Gate
from onnxferry_export.verify.splits import ExportSplits

_log = logging.getLogger(__name__)

_NO_ACCURACY = "No accuracy is given, since the weights may have been trained on the images that the gate had."


@dataclass(frozen=True)
class Gated:
    info: ModelInfo
    """`model.onnx`'s, with what the images showed."""
    files: list[ModelFile]
    left_out: dict[str, LeftOutError]


def without_data(info: ModelInfo) -> Gated:
    reasons = {
        kind: filter(None, ["there were no images to check it on", builder.missing_tool()])
        for kind, builder in BUILDERS.items()
    }
    return Gated(info, [], {kind: LeftOutError(", and ".join(each)) for kind, each in reasons.items()})


def gate_for(fp32: Fp32, info: ModelInfo, splits: ExportSplits, max_drop: float, progress: Progress) -> Inputs:
    """Run `model.onnx` on the gate's images, and calibrate its confidence."""
    evidence = Evidence(fp32.run, splits, progress)
    logits = evidence.fp32_logits
    info = with_calibrated_confidence(info, logits, splits)
    baseline = Baseline(logits, info.temperature, info.task)
    gate = Gate(baseline, len(splits.gate), splits.targets, info.labels, max_drop, splits.is_held_out)
    notes = [_NO_ACCURACY] * (not splits.is_held_out) + unfamiliar_notes(splits)
    info = replace(info, validation=gate.measure(logits), notes=notes)
    return Inputs(fp32, info, splits, gate, evidence, progress)


def build_all(inputs: Inputs, asked_for: str | None = None) -> Gated:
    gated = Gated(inputs.info, [], {})
    for kind in BUILDERS:
        inputs.progress(f"Exporting {kind}", 0, 0)
        try:
            gated.files.append(build_file(kind, inputs, kind == asked_for))
        except LeftOutError as error:
            gated.left_out[kind] = LeftOutError(str(error), error.detail)  # Without the frames, which hold graphs.
            if error.detail:
                name = VARIANTS[kind].file_name
                _log.warning("%s is left out: %s.\n%s", name, error, error.detail, extra={"is_quoting": True})
    return gated


def build_file(kind: str, inputs: Inputs, is_asked_for: bool) -> ModelFile:
    variant, builder = VARIANTS[kind], BUILDERS[kind]
    try:
        if reason := builder.missing_tool():
            raise LeftOutError(reason)
        judged = replace(inputs, gate=BudgetGate.like(inputs.gate)) if is_asked_for else inputs
        return _best_candidate(variant, builder.candidates(inputs), judged)  # The search stays as strict.
    except LeftOutError:
        raise
    except OSError as error:  # A full disk is no reason to replace a whole export with a lesser one.
        raise OutputError(f"Cannot write temporary files in {tempfile.gettempdir()}: {first_line(error)}.") from error
    except Exception as error:  # A converter that trips on an unusual graph must not cost the fp32 file.
        raise LeftOutError("converting it failed", str(error) or type(error).__name__) from error


def _best_candidate(variant: Variant, candidates: Iterator[BuiltGraph], inputs: Inputs) -> ModelFile:
    """The first that the runtime would prefer to fp32, or else the first that passes the gate."""
    original, is_for_cpu = Work.of(inputs.fp32.model), "cpu" in variant.hardware
    failure_reason: str | None = "there is no way to make it"
    best = None
    for tried, built in enumerate(candidates, 1):
        gains = built.work.gain_on_cpu(original) if is_for_cpu else original.gain_on_accelerator()
        if best and gains[0] < CLEAR_GAIN:  # Later candidates are slower still.
            break
        run = variant_runner(variant, built.content, inputs.info.preprocessing)
        gate = AccuracyGate.like(inputs.gate) if built.is_trained and inputs.gate.targets is not None else inputs.gate
        gate, logits = inputs.evidence.gather(gate, run, variant.kind)
        inputs.progress(f"Exporting {variant.kind}, with {tried} candidate(s) checked", 0, 0)
        if failure_reason := gate.failure_reason(logits):
            continue
        tradeoff = Tradeoff(gate.reason_not_default(logits) is None, *gains)
        if best is None or tradeoff.keeps_accuracy:
            info = replace(
                with_calibrated_confidence(inputs.info, logits, inputs.splits),
                kind=variant.kind,
                input=variant.input,
                probe_logits=run(probe_images(inputs.info.preprocessing.shape)).tolist(),
                validation=gate.measure(logits),
                notes=[f"made with {built.method}."] * bool(built.method) + _notes(gate, logits, tradeoff, is_for_cpu),
                tradeoff=tradeoff,
                features=_features(variant, built, inputs),
            )
            best = finalize(built.model, info)
        if tradeoff.keeps_accuracy or not (is_for_cpu and gate.has_enough_evidence and gains[0] >= CLEAR_GAIN):
            break
    if best is None:
        raise LeftOutError(str(failure_reason))
    return best


def _features(variant: Variant, built: BuiltGraph, inputs: Inputs) -> Features | None:
    if inputs.info.features is None or variant.precision == "fp16":  # Its features are not float32.
        return None
    normalised_by = None if variant.input == PIXELS else inputs.info.preprocessing
    return matching_features(built.model, *inputs.embedded, normalised_by)


def _notes(gate: Gate, logits: Floats, tradeoff: Tradeoff, is_for_cpu: bool) -> list[str]:
    notes = [f"{gate.summary(logits)}."] if len(logits) > gate.count >= ENOUGH_TO_ESTIMATE else []
    if isinstance(gate, BudgetGate) and not gate.has_enough_evidence:
        notes.append(
            f"the model was chosen with it, though {gate.count:,} images cannot show how many labels it changes."
        )
    if isinstance(gate, AccuracyGate):
        notes.append(
            f"it was trained for its format, so its gate is accuracy, not the same labels: {gate.summary(logits)}."
        )
    if reason := gate.reason_not_default(logits):
        notes.append(f"it runs only when asked for, since {reason}.")
    elif is_for_cpu and tradeoff.latency_gain < CLEAR_GAIN:
        use = "for throughput, or when asked for" if tradeoff.throughput_gain >= CLEAR_GAIN else "when asked for"
        notes.append(f"it runs only {use}, since on one image it is not clearly faster than fp32.")
    return notes
