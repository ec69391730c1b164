import io
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import click

from onnxferry.batch.embeddings import check_embeddings_path, save_embeddings
from onnxferry.batch.job import Job
from onnxferry.batch.predictors import Predictor
from onnxferry.batch.rows import FORMATS, Layout, Row, layout_for
from onnxferry.model.folder import read_model
from onnxferry.system.terminal import printable
from onnxferry_cli.options import PATH, choice, model_argument, require_two_files, runtime_options


@click.command("predict")
@model_argument
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@runtime_options
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="How many classes to list.")
@click.option(
    "--format", "format_name", type=choice(*FORMATS), help="[default: table; for --out, csv or jsonl by name]"
)
@click.option("--out", type=PATH, metavar="FILE", help="Write the rows here, with a progress bar.")
@click.option("--resume", is_flag=True, help="Continue an interrupted --out.")
@click.option("--force", is_flag=True, help="Start an interrupted --out again.")
@click.option("--ray", metavar="ADDRESS", help="Run on a Ray cluster: auto, HOST:PORT, or local for a new one.")
@click.option(
    "--show",
    type=PATH,
    is_flag=False,
    flag_value="seen",
    metavar="[FOLDER]",
    help="Save what the model saw.  [default: seen]",
)
@click.option("--embeddings", type=PATH, metavar="FILE.npz", help="Also save each image's embedding here.")
def command(
    model: Path,
    inputs: tuple[str, ...],
    top: int,
    format_name: str | None,
    out: Path | None,
    resume: bool,
    force: bool,
    ray: str | None,
    show: Path | None,
    embeddings: Path | None,
    **runtime: Any,
) -> None:
    """Label images. Each INPUT is a file, a folder or a wildcard."""
    if (resume or force) and out is None:
        raise click.UsageError("--resume and --force go with --out.")
    require_two_files(out=out, embeddings=embeddings)
    exported = read_model(model)
    format_name = format_name or ("table" if out is None else "csv" if out.suffix.lower() == ".csv" else "jsonl")
    layout = layout_for(format_name, exported.info, top)
    job, stdout = Job(exported, inputs, runtime, top, ray, show, _announce, _complain), sys.stdout
    with redirect_stdout(sys.stderr):  # Ray and some providers print.
        if embeddings:
            check_embeddings_path(embeddings)
            save_embeddings(exported, runtime, inputs, embeddings)
        if out is None:
            with job.rows() as rows:
                sys.exit(1 if _print_rows(rows, layout, stdout, as_utf8=format_name == "csv") else 0)
        from onnxferry_cli.output.console import showing_progress

        with showing_progress() as progress:
            count, resumed, failures = job.write(out, layout, resume, force, progress)
    summary = f"Wrote {count:,} rows to {out}: {resumed:,} from before, {failures:,} with an error."
    print(printable(summary), file=sys.stderr)
    sys.exit(1 if failures else 0)


def _announce(predictor: Predictor) -> None:
    print(f"Running on {predictor.provider}, {predictor.precision}.", file=sys.stderr)


def _complain(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)


def _print_rows(rows: Iterable[Row], layout: Layout, stdout: TextIO, as_utf8: bool) -> int:
    """Returns how many are errors."""
    if as_utf8 and isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    stdout.write(layout.header())
    failures = 0
    for row in rows:
        stdout.write(layout.line(row))
        failures += "error" in row
    return failures
