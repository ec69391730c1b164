import sys
from pathlib import Path
from typing import Any

import click

from onnxferry_cli.options import choice, data_dir_option, json_option, model_argument, runtime_options
from onnxferry_cli.text import print_json


@click.command("evaluate")
@model_argument
@click.argument("data")
@data_dir_option
@click.option(
    "--split",
    type=choice("test", "validation", "train", "all"),
    help="[default: test, or all of an unsplit folder that the model was not trained on]",
)
@runtime_options
@json_option
def command(model: Path, data: str, data_dir: Path | None, split: str | None, as_json: bool, **runtime: Any) -> None:
    """Measure a model's accuracy on labelled images."""
    from onnxferry import Classifier
    from onnxferry_bench import evaluate
    from onnxferry_cli.console import showing_progress
    from onnxferry_cli.views import show_evaluation

    with Classifier(model, **runtime) as classifier, showing_progress() as progress:
        evaluation = evaluate(classifier, data, split=split, data_dir=data_dir, progress=progress)
    if as_json:
        print_json(evaluation.to_dict())
    else:
        show_evaluation(evaluation)
    sys.exit(1 if evaluation.unreadable else 0)
