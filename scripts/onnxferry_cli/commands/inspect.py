import textwrap
from dataclasses import asdict
from pathlib import Path

import click

from onnxferry.data.dataset import listed
from onnxferry.model.external_file import VettedOnnx
from onnxferry.model.folder import ExportedModel, model_path, read_model
from onnxferry.model.metadata import ModelInfo
from onnxferry.model.plain_onnx import is_plain_onnx
from onnxferry.model.runs import CHECKPOINT_NAME
from onnxferry.model.tasks import MultiLabel
from onnxferry.model.variants import FP32
from onnxferry.system.units import file_size
from onnxferry_cli.options import data_dir_option, json_option, multi_label_option
from onnxferry_cli.output.text import print_json

_MOST_LABELS_SHOWN = 30


@click.command("inspect")
@click.argument("subject", metavar="MODEL_OR_DATA")
@data_dir_option
@multi_label_option
@json_option
def command(subject: str, data_dir: Path | None, multi_label: bool, as_json: bool) -> None:
    """Show a model's labels, input, files and measured accuracy, or any ONNX file's tensors and operators.

    For a data set, show its layout, classes and splits, with its near copies, conflicts and unreadable files.
    """
    model = Path(subject)
    if not _is_model(model):
        _inspect_data(subject, data_dir, multi_label, as_json)
        return
    if is_plain_onnx(model):
        _inspect_plain(VettedOnnx.read(model), as_json)
        return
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
        _labels_fact(exported.info, more),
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


def _labels_fact(info: ModelInfo, more: str) -> tuple[str, str]:
    shown = info.labels[:_MOST_LABELS_SHOWN]
    if not isinstance(info.task, MultiLabel):
        return "Labels", ", ".join(shown) + more
    tags = (f"{tag} ({threshold:.0%})" for tag, threshold in zip(shown, info.task.thresholds, strict=False))
    return "Tags (thresholds)", ", ".join(tags) + more


def _is_model(path: Path) -> bool:
    is_file = path.suffix.lower() in (".onnx", ".safetensors")
    return is_file or (model_path(path) / FP32.file_name).exists() or (path / CHECKPOINT_NAME).exists()


def _inspect_data(source: str, data_dir: Path | None, multi_label: bool, as_json: bool) -> None:
    from onnxferry.data import load_data
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_cli.output.data import describe_data, show_data

    with showing_progress() as progress:
        data = load_data(source, data_dir, progress, multi_label)
    if as_json:
        print_json(describe_data(data))
    else:
        show_data(data)


def _inspect_plain(onnx: VettedOnnx, as_json: bool) -> None:
    from onnxferry_cli.output.console import print_table

    header = onnx.header
    metadata = {key.decode(errors="replace"): value.decode(errors="replace") for key, value in header.metadata.items()}
    if as_json:
        tensors = {side: [spec._asdict() for spec in getattr(header, side)] for side in ("inputs", "outputs")}
        about = {
            name: getattr(header, name) for name in ("opsets", "ir_version", "producer", "side_files", "operators")
        }
        identity = {"name": onnx.name, "bytes": onnx.size, "sha256": onnx.sha256(), "precision": onnx.precision}
        print_json(identity | tensors | about | {"metadata": metadata})
        return
    opsets = ", ".join(f"{domain} {version}" for domain, version in header.opsets.items())
    facts = [
        *((f"Input {spec.name}", str(spec)) for spec in header.inputs),
        *((f"Output {spec.name}", str(spec)) for spec in header.outputs),
        (
            "Size",
            f"{file_size(onnx.size)}, {onnx.precision}"
            + f", with {listed(header.side_files, 3)}" * bool(header.side_files),
        ),
        ("Format", f"IR {header.ir_version}; opset {opsets}; written by {header.producer or 'an unnamed program'}"),
        ("Operators", ", ".join(f"{name} {count:,}" for name, count in header.operators.most_common())),
        *(
            (f"Metadata {key}", textwrap.shorten(value, 200))
            for key, value in list(metadata.items())[:_MOST_LABELS_SHOWN]
        ),
    ]
    print_table(onnx.name, ("", ""), facts, left=(0, 1))


def _as_data(model: ExportedModel) -> dict[str, object]:
    per_file = ("kind", "input", "temperature", "unfamiliar_below", "validation", "tradeoff", "notes")
    described = [(file, asdict(file.info)) for file in model.files]
    return {
        **{name: described[0][1][name] for name in ("labels", "preprocessing", "export_id")},
        "tags": described[0][1]["task"] or None,
        "files": [
            {"name": file.name, "bytes": len(file.content), **{name: fields[name] for name in per_file}}
            for file, fields in described
        ],
        "ignored": model.ignored,
    }
