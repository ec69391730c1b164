import sys
from pathlib import Path
from typing import Any

import click

from onnxferry_cli.options import (
    PATH,
    NumberRange,
    choice,
    data_dir_option,
    json_option,
    model_argument,
    require_two_files,
    runtime_options,
)
from onnxferry_cli.output.text import print_json


@click.command("evaluate")
@model_argument
@click.argument("data")
@data_dir_option
@click.option(
    "--split",
    type=choice("test", "validation", "train", "all"),
    help="Any but test also scores seen images.  [default: the unseen ones, of the test split if DATA has one]",
)
@runtime_options
@click.option("--report", type=PATH, metavar="FILE", help="Also benchmark the model, and write an HTML report.")
@click.option("--rows", type=PATH, metavar="FILE.csv", help="Save the answer for each image that is scored.")
@click.option("--baseline", type=PATH, metavar="OLD_MODEL", help="Compare with this model, on images unseen by both.")
@click.option(
    "--max-drop", type=NumberRange(0, 100), metavar="POINTS", help="Fail if the baseline is more accurate by more."
)
@click.option(
    "--target-precision",
    type=NumberRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="Find the confidence above which answers are right this often, such as 0.99.",
)
@json_option
def command(
    model: Path,
    data: str,
    data_dir: Path | None,
    split: str | None,
    report: Path | None,
    rows: Path | None,
    baseline: Path | None,
    max_drop: float | None,
    target_precision: float | None,
    as_json: bool,
    **runtime: Any,
) -> None:
    """Measure a model's accuracy on labelled images."""
    from onnxferry_bench.prediction_rows import check_rows_path, write_rows
    from onnxferry_bench.workflows import evaluate_export
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_cli.output.views import show_difference, show_evaluation, show_threshold

    if max_drop is not None and baseline is None:
        raise click.UsageError("--max-drop needs --baseline.")
    require_two_files(report=report, rows=rows)
    if rows:
        check_rows_path(rows)
    with showing_progress() as progress:
        evaluation, difference, search = evaluate_export(
            model, data, data_dir, split, report, baseline, target_precision, progress, **runtime
        )
    if rows:
        write_rows(evaluation, rows)
    if as_json:
        further = {"baseline": difference, "target_precision": search}
        print_json(evaluation.to_dict() | {key: value.to_dict() for key, value in further.items() if value})
    else:
        show_evaluation(evaluation)
        if difference:
            show_difference(difference)
        if search:
            show_threshold(search)
    if difference and max_drop is not None and not round(-difference.points, 9) <= max_drop:
        raise click.ClickException(
            f"The accuracy fell by {-difference.points:.2f} points, and {max_drop:g} are allowed."
        )
    sys.exit(1 if evaluation.unreadable else 0)
