from pathlib import Path

import click

from onnxferry_cli.options import PATH, data_dir_option, json_option, model_argument, provider_option
from onnxferry_cli.output.text import print_json


def _parse_batches(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    return [click.IntRange(1)(part, _option, _context) for text in texts for part in text.split(",")]


@click.command("bench")
@model_argument
@click.option("--source", help="The PyTorch model, as export takes it.  [default: the run beside MODEL]")
@click.option("--model", "architecture", help="The model that a bare state dict in --source is for.")
@click.option("--weights", type=PATH, metavar="FILE", help="The weights for a factory or a name in --source.")
@click.option(
    "--data", help="Labelled images, for accuracy and agreement.  [default: the model's named set, if at hand]"
)
@data_dir_option
@provider_option
@click.option("--batch", multiple=True, callback=_parse_batches, metavar="N[,N]", help="[default: 1, and 256 or 16]")
@click.option("--peers", is_flag=True, help="Add torch.compile, ONNX Runtime's quantizer and OpenVINO.")
@json_option
def command(
    model: Path,
    source: str | None,
    architecture: str | None,
    weights: Path | None,
    data: str | None,
    data_dir: Path | None,
    provider: str,
    batch: list[int],
    peers: bool,
    as_json: bool,
) -> None:
    """Compare each file on each working provider with PyTorch, for speed and answers.

    MODEL may also be a plain .onnx classifier, which is timed as it is.
    """
    from onnxferry.model.plain_onnx import is_plain_onnx
    from onnxferry_bench.plain import compare_plain
    from onnxferry_bench.workflows import bench_export
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_cli.output.views import show_comparison

    is_plain = is_plain_onnx(model)
    if is_plain and (data or source or peers):
        raise click.UsageError(
            f"{model} has no labels or preprocessing, so --data, --source and --peers need it exported first."
        )
    if source and source.lower().endswith(".onnx"):
        raise click.UsageError(f"--source takes a PyTorch model; time the file with `onnxferry bench {source}`.")
    with showing_progress() as progress:
        if is_plain:
            comparison = compare_plain(model, provider, batch, progress)
        else:
            options = {"provider": provider, "batch_sizes": batch, "peers": peers, "progress": progress}
            comparison = bench_export(model, source, architecture, weights, data, data_dir, **options)
    if as_json:
        print_json(comparison.to_dict())
    else:
        show_comparison(comparison)
