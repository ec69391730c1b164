import shutil
import sys
from pathlib import Path
from typing import Any

import click

from onnxferry.errors import needs_extra
from onnxferry.system.ort import onnxruntime
from onnxferry.system.terminal import quoted
from onnxferry_cli.commands.train import data_arguments, run_folder
from onnxferry_cli.options import gate_options, training_options


@click.command("ship")
@training_options
@gate_options
def command(
    data: str,
    out: Path | None,
    data_dir: Path | None,
    resume: bool,
    force: bool,
    target: str,
    max_drop: float,
    max_latency: float,
    max_size: float,
    teacher: str | None,
    **options: Any,
) -> None:
    """Train, export, benchmark and report: from labelled images to a model folder.

    DATA is fashion-sample (the default), fashion-mnist, mnist, a folder with a sub-folder for each class,
    a CSV list of paths and labels, or any other layout that `onnxferry inspect DATA` shows.
    """
    run = run_folder(out, resume)
    onnxruntime()  # First, since it comes with another extra.
    with needs_extra("train", "Shipping"):
        from onnxferry_train import TrainingOptions  # First, so that the advice names the extra that has everything.

        # isort: split
        from onnxferry_bench.budget import Budget
        from onnxferry_bench.shipping import ship
    from onnxferry_cli.output import views
    from onnxferry_cli.output.benchmarks import show_comparison
    from onnxferry_cli.output.console import showing_progress

    shipped = ship(
        data,
        run,
        TrainingOptions(target=target, **options),
        data_dir=data_dir,
        force=force,
        resume=resume,
        max_drop=max_drop,
        budget=Budget(max_latency, max_size),
        teacher=teacher,
        stage=showing_progress,
        on_trained=lambda checkpoint: views.show_training(checkpoint, run),
        on_exported=lambda result: views.show_files(result.model, f"Exported to {result.folder}"),
    )
    if shipped:
        show_comparison(shipped.comparison)
        views.show_choice(shipped)
        folder = shipped.model_folder
        print(f"The model to hand on is {folder}, and the report is {shipped.report}. Next, try:")
        print(f"  {_program()} evaluate {quoted(folder)} {data_arguments(data, data_dir)}")
        print(f"  {_program()} predict {quoted(folder)} YOUR_PICTURE.png")


def _program() -> str:
    """How to call this command again: its environment may not be activated."""
    called = Path(sys.argv[0])
    if shutil.which("onnxferry") or called.stem != "onnxferry":
        return "onnxferry"
    return quoted(called.relative_to(Path.cwd()) if called.is_relative_to(Path.cwd()) else called)
