from functools import partial
from pathlib import Path
from typing import Any

import click

from onnxferry_cli.options import (
    PATH,
    NumberRange,
    data_dir_option,
    input_options,
    json_option,
    model_argument,
    provider_option,
    whole_numbers,
)
from onnxferry_cli.output.text import print_json


@click.command("bench")
@model_argument
@click.option("--source", help="The PyTorch model, as export takes it.  [default: the run beside MODEL]")
@click.option("--model", "architecture", help="The model that a bare state dict in --source is for.")
@click.option("--weights", type=PATH, metavar="FILE", help="The weights for a factory or a name in --source.")
@click.option(
    "--data", help="Labelled images, for accuracy and agreement.  [default: the model's named set, if at hand]"
)
@data_dir_option
@input_options
@provider_option
@click.option(
    "--batch",
    "batch_sizes",
    multiple=True,
    callback=whole_numbers(),
    metavar="N[,N]",
    help="[default: 1, and 256 or 16]",
)
@click.option(
    "--threads",
    multiple=True,
    callback=whole_numbers(1024),
    metavar="N[,N]",
    help="CPU threads.  [default: all that may be used]",
)
@click.option("--peers", is_flag=True, help="Add torch.compile, ONNX Runtime's quantizer and OpenVINO.")
@click.option("--profile", is_flag=True, help="Show the dearest operators, and the nodes that fell to the CPU.")
@click.option("--save", type=PATH, metavar="FILE", help="Keep the results, for `onnxferry results` or --baseline.")
@click.option("--baseline", type=PATH, metavar="FILE", help="Fail if it is slower than in these saved results.")
@click.option(
    "--max-slowdown", type=NumberRange(0, 1e6), metavar="PERCENT", help="What --baseline allows.  [default: 10]"
)
@json_option
def command(
    model: Path,
    source: str | None,
    architecture: str | None,
    weights: Path | None,
    data: str | None,
    data_dir: Path | None,
    shapes: dict[str, tuple[int, ...]],
    inputs: Path | None,
    peers: bool,
    save: Path | None,
    baseline: Path | None,
    max_slowdown: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Time a model on each working provider, and compare an export with PyTorch for speed and answers.

    MODEL may be any ONNX file, which is timed as it is.
    """
    from onnxferry.model.examples import GivenInputs
    from onnxferry.model.plain_onnx import is_plain_onnx
    from onnxferry_bench.any_model import compare_any
    from onnxferry_bench.saved.baseline import MAX_SLOWDOWN
    from onnxferry_bench.workflows import bench_and_keep, bench_export
    from onnxferry_cli.output.benchmarks import show_changes, show_comparison
    from onnxferry_cli.output.console import showing_progress

    is_plain, given = is_plain_onnx(model), GivenInputs(shapes, inputs)
    if is_plain and (data or source or peers):
        raise click.UsageError(
            f"{model} has no labels or preprocessing, so --data, --source and --peers need it exported first."
        )
    if given and not is_plain and model.exists():
        raise click.UsageError("--shape and --inputs are for a plain ONNX file. An export knows its own input.")
    if source and source.lower().endswith(".onnx"):
        raise click.UsageError(f"--source takes a PyTorch model; time the file with `onnxferry bench {source}`.")
    if max_slowdown is not None and baseline is None:
        raise click.UsageError("--max-slowdown needs --baseline.")
    limit = MAX_SLOWDOWN if max_slowdown is None else max_slowdown
    with showing_progress() as progress:
        if is_plain:
            measure = partial(compare_any, model, given)
        else:
            measure = partial(bench_export, model, source, architecture, weights, data, data_dir, peers=peers)
        settings = {name: options[name] for name in ("provider", "batch_sizes", "threads")} | {"peers": peers}
        comparison, changes = bench_and_keep(
            partial(measure, progress=progress, **options), settings, save, baseline, limit
        )
    if as_json:
        rows = [vars(each) | {"slowdown_percent": each.slowdown, "passed": each.is_within(limit)} for each in changes]
        print_json(comparison.to_dict() | ({"baseline": rows} if baseline else {}))
    else:
        show_comparison(comparison)
        show_changes(changes, limit)
    if failed := [change for change in changes if not change.is_within(limit)]:
        raise click.ClickException(
            f"{len(failed)} of {len(changes)} rows are over {limit:g}% slower than in {baseline}, or were not timed."
        )
