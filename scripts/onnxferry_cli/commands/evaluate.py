import logging
import sys
from pathlib import Path
from typing import Any

import click

from onnxferry.errors import OnnxFerryError
from onnxferry.model_files import Model, read_model
from onnxferry_cli.options import PATH, choice, data_dir_option, json_option, model_argument, runtime_options
from onnxferry_cli.original import checkpoint_beside
from onnxferry_cli.text import print_json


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
    from onnxferry import Classifier
    from onnxferry_bench import compare, evaluate
    from onnxferry_cli.console import showing_progress
    from onnxferry_cli.views import show_evaluation

    if report:
        from onnxferry_bench.report import check_report_path, write_report

        check_report_path(report)
    exported = read_model(model)
    with showing_progress() as progress:
        with Classifier(exported, **runtime) as classifier:
            evaluation = evaluate(classifier, data, split=split, data_dir=data_dir, progress=progress)
        if report:
            checkpoint = _original(exported)
            comparison = compare(checkpoint and checkpoint.module, model, progress=progress)
            progress("Writing the report", 0, 0)
            write_report(report, exported, evaluation, comparison, checkpoint)
    if as_json:
        print_json(evaluation.to_dict())
    else:
        show_evaluation(evaluation)
    sys.exit(1 if evaluation.unreadable else 0)


def _original(model: Model) -> Any:
    """The checkpoint that the model came from, if it is at hand."""
    path, _ = checkpoint_beside(model)
    if path is None:
        return None
    from onnxferry_bench.torch_contenders import matching_reading
    from onnxferry_train import load_checkpoint

    try:
        checkpoint = load_checkpoint(path)
        matching_reading(checkpoint.module, model.info)
    except OnnxFerryError as error:
        logging.getLogger("onnxferry").warning("The report leaves out %s. %s", path, error)
        return None
    return checkpoint
