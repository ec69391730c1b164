from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from onnxferry.errors import SettingError, needs_extra
from onnxferry.model_files import Model, read_model
from onnxferry_cli.options import PATH, data_dir_option, json_option, model_argument, provider_option
from onnxferry_cli.text import print_json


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
@click.option("--peers", is_flag=True, help="Add torch.compile, ONNX Runtime's quantiser and OpenVINO.")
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
    from onnxferry.data.named import named_set_at_hand
    from onnxferry.plain_onnx import is_plain_onnx
    from onnxferry_bench import compare
    from onnxferry_bench.plain import compare_plain
    from onnxferry_cli.console import showing_progress
    from onnxferry_cli.views import show_comparison

    why_not = None
    with showing_progress() as progress:
        if not is_plain_onnx(model):
            exported = read_model(model)
            module, why_not = _pytorch_model(exported, source, architecture, weights)
            if peers and why_not:
                raise SettingError(f"Cannot run the peers: {why_not}.")
            labelled = data or named_set_at_hand(exported.info.trained_on, data_dir)
            comparison = compare(
                module,
                model,
                labelled,
                provider=provider,
                batch_sizes=batch,
                peers=peers,
                data_dir=data_dir,
                progress=progress,
            )
        elif data or source or peers:
            raise click.UsageError(
                f"{model} has no labels or preprocessing, so --data, --source and --peers need it exported first."
            )
        else:
            comparison = compare_plain(model, provider, batch, progress)
    if why_not:
        comparison = replace(comparison, left_out=[f"PyTorch and its stock export: {why_not}.", *comparison.left_out])
    if as_json:
        print_json(comparison.to_dict())
    else:
        show_comparison(comparison)


def _pytorch_model(
    model: Model, source: str | None, architecture: str | None, weights: Path | None
) -> tuple[Any, str | None]:
    """The original module, or why there is none."""
    from onnxferry_cli.original import checkpoint_beside

    if source is None:
        checkpoint, why_not = checkpoint_beside(model)
        if checkpoint is None:
            return None, why_not
        source = str(checkpoint)
    with needs_extra("train", "--source"):
        from onnxferry_export.sources import load_module

    if source.lower().endswith(".onnx"):
        raise click.UsageError(f"--source takes a PyTorch model; time the file with `onnxferry bench {source}`.")
    return load_module(source, architecture, weights, model.info), None
