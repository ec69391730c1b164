import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import click

from onnxferry import Preprocessing
from onnxferry.image_files import expand
from onnxferry.model_files import Model, read_model
from onnxferry_cli.labellers import Labeller, open_labeller
from onnxferry_cli.options import PATH, choice, model_argument, runtime_options
from onnxferry_cli.rows import FORMATS, Layout, Row
from onnxferry_cli.seen import SeenFolder
from onnxferry_cli.text import printable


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
    **runtime: Any,
) -> None:
    """Label images. Each INPUT is a file, a folder or a wildcard."""
    if (resume or force) and out is None:
        raise click.UsageError("--resume and --force go with --out.")
    exported = read_model(model)
    format_name = format_name or ("table" if out is None else "csv" if out.suffix.lower() == ".csv" else "jsonl")
    layout = FORMATS[format_name](exported.info.labels, top)
    # Listed first, so that the pictures that --show adds to a folder are not read in turn.
    names = iter(list(expand(inputs))) if show else expand(inputs)
    stdout, preprocessing = sys.stdout, exported.info.preprocessing

    with redirect_stdout(sys.stderr):  # Ray and some providers print.
        if out is None:
            with _announced(exported, runtime, ray) as labeller:
                rows = _watched(labeller.rows(names, top), preprocessing, show)
                sys.exit(1 if _print_rows(rows, layout, stdout, as_utf8=format_name == "csv") else 0)
        from onnxferry.output_lock import output_lock
        from onnxferry_cli.console import showing_progress
        from onnxferry_cli.journal import Journal

        journal = Journal(out)
        with output_lock(out):
            journal.check(resume or force)
            with _announced(exported, runtime, ray) as labeller, showing_progress() as progress:
                job = {
                    "model": "-".join(file.digest[:12] for file in exported.files),
                    "--precision": labeller.precision,
                    "--top": top,
                    "INPUT": [str(Path(text).absolute()) for text in inputs],
                }
                names = journal.start(job, names, resume and not force)
                total, kept = sum(1 for _ in expand(inputs)), journal.rows
                for done in journal.extend(_watched(labeller.rows(names, top), preprocessing, show)):
                    progress("Labelling", done, total)
            failures = journal.finish(layout)
    summary = f"Wrote {journal.rows:,} rows to {out}: {kept:,} from before, {failures:,} with an error."
    print(printable(summary), file=sys.stderr)
    sys.exit(1 if failures else 0)


def _announced(model: Model, runtime: dict[str, Any], ray: str | None) -> "closing[Labeller]":
    labeller = open_labeller(model, runtime, ray)
    print(f"Running on {labeller.provider}, {labeller.precision}.", file=sys.stderr)
    return closing(labeller)


def _watched(rows: Iterable[Row], preprocessing: Preprocessing, show: Path | None) -> Iterator[Row]:
    seen = SeenFolder(show) if show else None
    for row in rows:
        if "error" in row:
            print(f"Error: {printable(row['error'])}", file=sys.stderr)
        elif seen:
            seen.save(row["source"], preprocessing.apply(row["source"]))
        yield row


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
