from pathlib import Path

import click

from onnxferry.model.variants import TARGETS
from onnxferry.system.terminal import printable
from onnxferry.system.units import file_size
from onnxferry_cli.options import PATH, choice, model_argument, new_folder


@click.command("bundle")
@model_argument
@click.option("--out", type=PATH, metavar="ZIP", help="The archive.  [default: a new one under runs]")
@click.option(
    "--target",
    type=choice(*TARGETS),
    default="any",
    help="any packs DirectML; ryzen-ai packs Windows ML, and requires the NPU's file.",
)
@click.option(
    "--python",
    type=PATH,
    help="A Python for 64-bit Windows, as a folder or a zip.  [default: python.org's embeddable build]",
)
def command(model: Path, out: Path | None, target: str, python: Path | None) -> None:
    """Pack a model, the runtime and Python into a zip for an offline Windows PC."""
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_export.bundle import bundle

    archive = out or new_folder("bundle").with_suffix(".zip")
    with showing_progress() as progress:
        bundle(model, archive, target=target, python=python, progress=progress)
    size = file_size(archive.stat().st_size)
    print(printable(f"Wrote {archive} ({size}). On the PC, extract all of it, then drop pictures on Classify.exe."))
