"""Gather the report's sections, and write the page."""

import base64
import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from markupsafe import Markup, escape

from onnxferry import Classifier
from onnxferry.arrays import Floats
from onnxferry.data import Dataset
from onnxferry.errors import ModelError
from onnxferry.model.folder import ExportedModel
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import require_replaceable, write_whole
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench.evaluation import Evaluation
from onnxferry_bench.label_errors import find_suspects
from onnxferry_bench.prediction_rows import prediction_rows
from onnxferry_bench.report.charts import line_chart
from onnxferry_bench.report.confusion import confusion
from onnxferry_bench.report.files import disagreement, file_rows, headline
from onnxferry_bench.report.galleries import Galleries
from onnxferry_bench.results import Comparison, format_ratio
from onnxferry_bench.threshold import ThresholdSearch
from onnxferry_bench.two_models import Difference

if TYPE_CHECKING:
    from onnxferry_train import Checkpoint

_MARK = b'<meta name="generator" content="onnxferry">'
_CALIBRATION_BINS = 10
_LEAST_IN_BIN = 5
_MOST_ROWS = 10_000


def check_report_path(path: Path) -> None:
    require_replaceable(path, lambda file: _MARK in file.read(512), "is not a report from onnxferry")


def write_report(
    path: Path,
    model: ExportedModel,
    evaluation: Evaluation,
    comparison: Comparison | None = None,
    checkpoint: "Checkpoint | None" = None,
    difference: Difference | None = None,
    data: Dataset | None = None,
    search: ThresholdSearch | None = None,
    progress: Progress = silent,
) -> None:
    """Write the page. It shows the user's pictures, so it is not for handing on with the model.

    With `data`, the labels of all its splits are checked.
    """
    check_report_path(path)
    galleries, is_tags = Galleries(evaluation, model.info.preprocessing), evaluation.task.is_multi_label
    rows = b"".join(islice(prediction_rows(evaluation), 1 + _MOST_ROWS))
    sections = {
        "evaluation": evaluation,
        "is_tags": is_tags,
        "data_name": Path(evaluation.data).name or evaluation.data,
        "model": model,
        "galleries": galleries,
        "anchors": {label: f"mistakes-{number}" for number, label in enumerate(galleries.mistakes)},
        "confusion": None
        if is_tags
        else confusion(evaluation.samples.targets, evaluation.predicted, evaluation.labels),
        "disagreement": comparison and disagreement(comparison, galleries),
        "comparison": comparison,
        "difference": difference,
        "search": search,
        "headline": comparison and headline(comparison, evaluation),
        "files": file_rows(model, comparison),
        "rows_address": f"data:text/csv;base64,{base64.b64encode(rows).decode()}",
        "row_count": min(_MOST_ROWS, evaluation.count),
        **_calibration(evaluation),
        **_labels_to_check(model, data, galleries, checkpoint.features if checkpoint else {}, progress),
    }
    progress("Writing the report", 0, 0)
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


def _labels_to_check(
    model: ExportedModel, data: Dataset | None, galleries: Galleries, features: dict[bytes, Floats], progress: Progress
) -> dict[str, Any]:
    if data is None:
        return {"why_no_suspects": "The report was not given the whole data set."}
    found = {"data": data, "copies": galleries.conflicting_copies(data)}
    if data.task.is_multi_label:
        return found | {"why_no_suspects": "Only data with one label to an image is ranked."}
    try:
        with Classifier(model, "cpu") as classifier:
            suspects = find_suspects(classifier, data, features, progress)
    except ModelError as error:
        return found | {"why_no_suspects": str(error)}
    return found | {"suspects": galleries.suspects(suspects, data), "checked": suspects.checked}


def _calibration(evaluation: Evaluation) -> dict[str, Any]:
    bins = np.minimum(evaluation.confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    right = evaluation.is_right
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
