import io
import sys
from pathlib import Path
from typing import Any

import click

from onnxferry import Classifier, Failure
from onnxferry.image_files import expand
from onnxferry_cli.options import PATH, choice, model_argument, runtime_options
from onnxferry_cli.rows import FORMATS, as_row
from onnxferry_cli.seen import save_seen
from onnxferry_cli.text import printable


@click.command("predict")
@model_argument
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@runtime_options
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="How many classes to list.")
@click.option("--format", "format_name", type=choice(*FORMATS), default="table", show_default=True)
@click.option(
    "--show",
    type=PATH,
    is_flag=False,
    flag_value="seen",
    metavar="[FOLDER]",
    help="Save what the model saw.  [default: seen]",
)
def command(
    model: Path, inputs: tuple[str, ...], top: int, format_name: str, show: Path | None, **runtime: Any
) -> None:
    """Label images. Each INPUT is a file, a folder or a wildcard."""
    if format_name == "csv" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    failed = False
    # Listed first, so that a folder's new pictures are not read in turn.
    names = list(expand(inputs)) if show else expand(inputs)
    with Classifier(model, **runtime) as classifier:
        print(f"Running on {classifier.provider}, {classifier.precision}.", file=sys.stderr)
        layout = FORMATS[format_name](classifier.labels, top)
        sys.stdout.write(layout.header())
        for result in classifier.predict_many(names):
            sys.stdout.write(layout.line(as_row(result, top)))
            if isinstance(result, Failure):
                failed = True
                print(f"Error: {printable(result.error)}", file=sys.stderr)
            elif show:
                save_seen(str(result.source), classifier.preprocessing, show)
    sys.exit(1 if failed else 0)
