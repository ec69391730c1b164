"""Gather the report's sections, and write the page."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from markupsafe import Markup, escape
from sklearn.metrics import precision_recall_fscore_support

from onnxferry import Classifier
from onnxferry.arrays import Indices
from onnxferry.data.store import batch_rows
from onnxferry.errors import OutputError
from onnxferry.model_files import Model, ModelFile
from onnxferry.storage import write_whole, writing_to
from onnxferry.timing import readable
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.report.charts import line_chart
from onnxferry_bench.report.confusion import confusion
from onnxferry_bench.report.galleries import Galleries
from onnxferry_bench.results import Comparison, Result, SpeedUp, format_ratio

if TYPE_CHECKING:
    from onnxferry_train import Checkpoint

_MARK = b'<meta name="generator" content="onnxferry">'
_USES = {"fp32": "Any device", "int8": "CPUs", "fp16": "GPUs", "npu": "Ryzen AI NPUs"}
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
    model: Model,
    evaluation: Evaluation,
    comparison: Comparison | None = None,
    checkpoint: "Checkpoint | None" = None,
) -> None:
    """Write the page. It shows the user's pictures, so it is not for handing on with the model."""
    check_report_path(path)
    targets, galleries = evaluation.samples.targets, Galleries(evaluation, model.info.preprocessing)
    sections = {
        "evaluation": evaluation,
        "data_name": Path(evaluation.data).name or evaluation.data,
        "model": model,
        "uses": _USES,
        "galleries": galleries,
        "confusion": confusion(targets, evaluation.predicted, evaluation.labels),
        "classes": _class_scores(evaluation),
        "comparison": comparison,
        "headline": comparison and _headline(comparison),
        **_calibration(evaluation),
    }
    files = {file.info.kind: file for file in model.files}
    original, original_name = None, "PyTorch" if checkpoint else "fp32"
    if checkpoint:
        from onnxferry_bench.report.with_pytorch import pytorch_answers, training_sections

        sections |= training_sections(checkpoint, galleries)
        original = pytorch_answers(checkpoint, evaluation.samples) if "int8" in files else None
    elif "int8" in files and "fp32" in files:
        original = _answers(files["fp32"], evaluation)
    if original is not None:
        int8 = _answers(files["int8"], evaluation)
        tiles = galleries.disagreements(int8, original, original_name)
        sections["disagreement"] = {"name": original_name, "count": int(np.sum(int8 != original)), "tiles": tiles}

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True)
    environment.filters |= {"duration": readable, "share": "{:.1%}".format, "number": "{:,.0f}".format}
    environment.filters |= {"with_code": _with_code, "ratio": format_ratio}
    write_whole(path, environment.get_template("page.html").render(sections).encode(errors="replace"))


def _with_code(text: str) -> Markup:
    """A message, with the commands that it has in backticks set as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _answers(file: ModelFile, evaluation: Evaluation) -> Indices:
    preprocessing = file.info.preprocessing
    with Classifier(Model((file,)), "cpu") as classifier:
        batches = evaluation.samples.batches(preprocessing, batch_rows(preprocessing.shape))
        return np.concatenate([classifier.logits(batch).argmax(axis=1) for batch in batches])


def _class_scores(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The classes that have images, the lowest recall first."""
    present = np.unique(evaluation.samples.targets).tolist()
    scores = precision_recall_fscore_support(
        evaluation.samples.targets, evaluation.predicted, labels=present, zero_division=np.nan
    )
    rows = [
        {
            "label": evaluation.labels[index],
            "precision": None if np.isnan(precision) else precision,
            "recall": recall,
            "count": count,
        }
        for index, precision, recall, _, count in zip(present, *scores, strict=True)
    ]
    return sorted(rows, key=lambda row: row["recall"])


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
