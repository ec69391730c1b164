from dataclasses import asdict
from pathlib import Path

import click

from onnxferry.model.folder import ExportedModel, read_model
from onnxferry_cli.options import json_option, model_argument
from onnxferry_cli.output.text import print_json

_MOST_LABELS_SHOWN = 30


@click.command("inspect")
@model_argument
@json_option
def command(model: Path, as_json: bool) -> None:
    """Show a model's labels, input, files and measured accuracy."""
    exported = read_model(model)
    if as_json:
        print_json(_as_data(exported))
        return
    from onnxferry_cli.output.console import print_table
    from onnxferry_cli.output.views import show_files

    labels, prepared = exported.info.labels, exported.info.preprocessing
    more = f", and {len(labels) - _MOST_LABELS_SHOWN:,} more" if len(labels) > _MOST_LABELS_SHOWN else ""
    framing = f"{prepared.resize}, {prepared.interpolation}"
    if prepared.style == "centred":
        framing = f"centred: one object, redrawn light on dark over {prepared.object_fraction:.0%} of the frame"
    elif prepared.resize == "crop":
        framing += f", keeping {prepared.crop_fraction:.1%} of the shorter side"
    facts = [
        ("Labels", ", ".join(labels[:_MOST_LABELS_SHOWN]) + more),
        (
            "Input",
            f"{prepared.size[0]} high, {prepared.size[1]} wide, {'grey' if prepared.channels == 1 else 'RGB'}",
        ),
        ("Framing", framing),
        ("Normalisation", f"mean {list(prepared.mean)}, std {list(prepared.std)}"),
        *[("16-bit files", f"white at {prepared.white_level}")] * (prepared.white_level is not None),
        ("Export id", exported.info.export_id),
    ]
    print_table(str(model), ("", ""), facts, left=(0, 1))
    show_files(exported, "")


def _as_data(model: ExportedModel) -> dict[str, object]:
    per_file = ("kind", "input", "temperature", "unfamiliar_below", "validation", "tradeoff", "notes")
    described = [(file, asdict(file.info)) for file in model.files]
    return {
        **{name: described[0][1][name] for name in ("labels", "preprocessing", "export_id")},
        "files": [
            {"name": file.name, "bytes": len(file.content), **{name: fields[name] for name in per_file}}
            for file, fields in described
        ],
        "ignored": model.ignored,
    }
