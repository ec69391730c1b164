"""Gather the report's sections, and write the page."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from onnxferry.errors import OutputError
from onnxferry.model.folder import ExportedModel
from onnxferry.system.storage import write_whole, writing_to
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.report.charts import line_chart
from onnxferry_bench.report.confusion import confusion
from onnxferry_bench.report.galleries import Galleries
from onnxferry_bench.results import Comparison, Result, SpeedUp, format_ratio
from onnxferry_bench.two_models import Difference

if TYPE_CHECKING:
    from onnxferry_train import Checkpoint

_MARK = b'<meta name="generator" content="onnxferry">'
_CALIBRATION_BINS = 10
_LEAST_IN_BIN = 5


@dataclass(frozen=True)
class Headline:
    """What a default `Classifier` runs, against PyTorch on the CPU."""

    result: Result
    faster: SpeedUp | None
    """None if timing failed."""
    smaller: float


def check_report_path(path: Path) -> None:
    """Refuse, before any work, to replace a file that is not one of our reports."""
    with writing_to(path):
        if path.exists():
            with path.open("rb") as file:
                if _MARK not in file.read(512):
                    raise OutputError(f"{path} is not a report from onnxferry, so it stays: give another name.")


def write_report(
    path: Path,
    model: ExportedModel,
    evaluation: Evaluation,
    comparison: Comparison | None = None,
    checkpoint: "Checkpoint | None" = None,
    difference: Difference | None = None,
) -> None:
    """Write the page. It shows the user's pictures, so it is not for handing on with the model."""
    check_report_path(path)
    targets, galleries = evaluation.samples.targets, Galleries(evaluation, model.info.preprocessing)
    sections = {
        "evaluation": evaluation,
        "data_name": Path(evaluation.data).name or evaluation.data,
        "model": model,
        "galleries": galleries,
        "confusion": confusion(targets, evaluation.predicted, evaluation.labels),
        "classes": sorted((score for score in evaluation.classes if score.count), key=lambda score: score.recall or 0),
        "disagreement": comparison and _disagreement(comparison, galleries),
        "comparison": comparison,
        "difference": difference,
        "headline": comparison and _headline(comparison),
        **_calibration(evaluation),
    }
    if checkpoint:
        from onnxferry_bench.report.with_pytorch import training_sections

        sections |= training_sections(checkpoint, galleries)

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.filters |= {"duration": readable, "share": "{:.1%}".format, "number": "{:,.0f}".format}
    environment.filters |= {"with_code": _with_code, "ratio": format_ratio, "size": file_size}
    write_whole(path, environment.get_template("page.html").render(sections).encode(errors="replace"))


def _with_code(text: str) -> Markup:
    """A message, with the commands that it has in backticks set as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _disagreement(comparison: Comparison, galleries: Galleries) -> dict[str, Any] | None:
    """From the comparison's own answers, if they are for the images of the evaluation."""
    reference = comparison.results[0]
    int8 = next((result for result in comparison.results[1:] if result.ours and result.precision == "int8"), None)
    if not (int8 and int8.predictions and reference.predictions and comparison.count == galleries.evaluation.count):
        return None
    name, ours, original = (
        "fp32" if reference.ours else "PyTorch",
        int8.predictions.answers,
        reference.predictions.answers,
    )
    return {
        "name": name,
        "count": int(np.sum(ours != original)),
        "tiles": galleries.disagreements(ours, original, name),
    }


def _calibration(evaluation: Evaluation) -> dict[str, Any]:
    bins = np.minimum(evaluation.confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    right = evaluation.predicted == evaluation.samples.targets
    counts, claimed, found = (np.bincount(bins, weights) for weights in (None, evaluation.confidence, right))
    shown = counts >= min(_LEAST_IN_BIN, counts.max())
    lines = {
        "perfect": ([0, 1], [0, 1]),
        "this model": ((claimed[shown] / counts[shown]).tolist(), (found[shown] / counts[shown]).tolist()),
    }
    return {
        "calibration_chart": line_chart(lines, "confidence", "share that is right", True, True),
        "calibration_error": np.abs(claimed - found).sum() / evaluation.count,
    }


def _headline(comparison: Comparison) -> Headline | None:
    reference, ours = comparison.results[0], comparison.default
    if not (ours and reference.name.startswith("PyTorch")):
        return None
    faster = None if comparison.timing_failure else ours.speed_over(reference, comparison.batch_sizes[0])
    return Headline(ours, faster, (reference.file_bytes or 0) / (ours.file_bytes or 1))
