import sys
from pathlib import Path
from typing import Any

import click

from onnxferry_cli.options import PATH, choice, data_dir_option, json_option, model_argument, runtime_options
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
@json_option
def command(
    model: Path, data: str, data_dir: Path | None, split: str | None, report: Path | None, as_json: bool, **runtime: Any
) -> None:
    """Measure a model's accuracy on labelled images."""
    from onnxferry_bench.workflows import evaluate_export
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_cli.output.views import show_evaluation

    with showing_progress() as progress:
        evaluation = evaluate_export(model, data, data_dir, split, report, progress, **runtime)
    if as_json:
        print_json(evaluation.to_dict())
    else:
        show_evaluation(evaluation)
    sys.exit(1 if evaluation.unreadable else 0)
