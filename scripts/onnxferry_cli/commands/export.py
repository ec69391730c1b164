from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from onnxferry.metadata import CHANNEL_ORDERS, OUTPUT_KINDS
from onnxferry.preprocessing import Interpolation
from onnxferry_cli.options import PATH, choice, data_dir_option, framing_options, gate_options, new_folder
from onnxferry_cli.text import quoted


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
    **preprocessing: Any,
) -> None:
    """Export a model to a folder of verified ONNX files.

    SOURCE is a run, a checkpoint, a bare state dict (with --model), timm/NAME, torchvision/NAME,
    package.module:factory, or a plain .onnx classifier.
    """
    from onnxferry.data import load_data
    from onnxferry.data.named import NAMED_SETS
    from onnxferry.model_files import read_model
    from onnxferry_cli.console import showing_progress
    from onnxferry_cli.views import show_files
    from onnxferry_export import export
    from onnxferry_export.sources import Hints, load_source

    folder = out or (Path(source, "model") if Path(source).is_dir() else new_folder("model"))
    with showing_progress() as progress:
        dataset = load_data(data, data_dir, progress) if data else None
        named_set = labels if labels in NAMED_SETS else dataset.named_set if dataset else None
        names = NAMED_SETS[labels].labels if labels in NAMED_SETS else _parse_labels(labels)
        given = {name: value for name, value in preprocessing.items() if value is not None}
        original = load_source(source, Hints(model, names, named_set, given, weights))
        export(
            original.model,
            folder,
            labels=original.labels,
            preprocessing=original.preprocessing,
            data=dataset,
            target=target,
            max_drop=max_drop,
            outputs=outputs,
            channel_order=channel_order,
            checkpoint=original.checkpoint,
            progress=progress,
        )
    show_files(read_model(folder), f"Exported to {folder}")
    print(f"Next: onnxferry predict {quoted(folder)} YOUR_PICTURE.png")


def _parse_labels(text: str | None) -> Sequence[str] | None:
    from onnxferry.labels import read_labels

    if text is None:
        return None
    if "," in text and not (len(text) < 255 and Path(text).is_file()):
        return [name.strip() for name in text.split(",")]
    return read_labels(Path(text))
