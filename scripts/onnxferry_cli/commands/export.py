from pathlib import Path
from typing import Any, get_args

import click

from onnxferry.errors import needs_extra
from onnxferry.image.preprocessing import CHANNEL_ORDERS, Interpolation
from onnxferry.model.metadata import OUTPUT_KINDS
from onnxferry.model.runs import CHECKPOINT_NAME
from onnxferry.system.ort import onnxruntime
from onnxferry.system.terminal import quoted
from onnxferry_cli.options import (
    PATH,
    choice,
    data_dir_option,
    framing_options,
    gate_options,
    multi_label_option,
    new_folder,
)


def _parse_numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.strip("[]()").replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number, or a list such as 0.485,0.456,0.406.") from None


@click.command("export")
@click.argument("source")
@click.option("--out", type=PATH, metavar="MODEL", help="The model folder.  [default: in the run, or a new one]")
@click.option("--data", help="Images to calibrate and check the smaller files on. Without them, fp32 only.")
@data_dir_option
@gate_options
@click.option("--model", help="The model that a bare state dict is for.")
@click.option("--weights", type=PATH, metavar="FILE", help="The weights for a factory, or for a model's name.")
@click.option("--labels", help="A file with one name a line, a list with commas, or a named set.")
@click.option("--outputs", type=choice(*OUTPUT_KINDS), help="What the scores are.  [default: told from the model]")
@click.option(
    "--channel-order", type=choice(*CHANNEL_ORDERS), help="The model's.  [default: what the file says, or rgb]"
)
@multi_label_option
@framing_options
@click.option("--channels", type=click.Choice([1, 3]), help="1 for grey, 3 for RGB.")
@click.option("--mean", callback=_parse_numbers, metavar="LIST", help="Subtracted from RGB pixels scaled to 0..1.")
@click.option("--std", callback=_parse_numbers, metavar="LIST", help="Divides them after that.")
@click.option("--interpolation", type=choice(*get_args(Interpolation)))
@click.option("--crop-fraction", type=float, help="The share of the shorter side that --resize crop keeps.")
@click.option("--white-level", type=int, help="White in 16-bit files, such as 4095.  [default: from --data]")
def command(
    source: str,
    out: Path | None,
    data: str | None,
    data_dir: Path | None,
    target: str,
    max_drop: float,
    model: str | None,
    weights: Path | None,
    labels: str | None,
    outputs: str | None,
    channel_order: str | None,
    multi_label: bool,
    **preprocessing: Any,
) -> None:
    """Export a model to a folder of verified ONNX files.

    SOURCE is a run, a checkpoint, a bare state dict (with --model), timm/NAME, torchvision/NAME,
    hf/OWNER/NAME, a folder that transformers saved, package.module:factory, or a plain .onnx classifier.
    """
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_cli.output.views import show_files

    onnxruntime()  # First, since it comes with another extra.
    with needs_extra("train", "Exporting"):
        from onnxferry_export.from_source import export_source
        from onnxferry_export.sources import SourceOptions

    folder = out or (Path(source, "model") if Path(source, CHECKPOINT_NAME).exists() else new_folder("model"))
    given = {name: value for name, value in preprocessing.items() if value is not None}
    options = SourceOptions(model, preprocessing=given, weights=weights, multi_label=multi_label)
    checks = {"target": target, "max_drop": max_drop, "outputs": outputs, "channel_order": channel_order}
    with showing_progress() as progress:
        result = export_source(source, folder, options, labels, data, data_dir, progress, **checks)
    show_files(result.model, f"Exported to {folder}")
    print(f"Next: onnxferry predict {quoted(folder)} YOUR_PICTURE.png")
