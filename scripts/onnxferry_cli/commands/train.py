import math
from pathlib import Path
from typing import Any

import click

from onnxferry.model.variants import MAX_DROP
from onnxferry.system.ort import onnxruntime
from onnxferry.system.terminal import quoted
from onnxferry_cli.options import new_folder, training_options


@click.command("train")
@training_options
def command(
    data: str,
    out: Path | None,
    data_dir: Path | None,
    resume: bool,
    force: bool,
    max_latency: float,
    max_size: float,
    teacher: str | None,
    **options: Any,
) -> None:
    """Train a model, and save its checkpoint in a run folder.

    DATA is fashion-sample (the default), fashion-mnist, mnist, a folder with a sub-folder for each class,
    a CSV list of paths and labels, or any other layout that `onnxferry inspect DATA` shows.
    """
    run = run_folder(out, resume)
    from onnxferry_cli.output.console import showing_progress
    from onnxferry_cli.output.views import show_training
    from onnxferry_train import TrainingOptions, train
    from onnxferry_train.engine.distributed import is_secondary_rank
    from onnxferry_train.run import AS_PLANNED

    method = AS_PLANNED
    # Only these need the exporter, which is slow to load.
    if teacher is not None or min(max_latency, max_size) < math.inf:
        onnxruntime()
        from onnxferry_bench.budget import Budget, method_for

        method = method_for(TrainingOptions(**options), Budget(max_latency, max_size), teacher, MAX_DROP)
    with showing_progress() as progress:
        checkpoint = train(
            data,
            run,
            TrainingOptions(**options),
            data_dir=data_dir,
            force=force,
            resume=resume,
            progress=progress,
            method=method,
        )
    if not is_secondary_rank():
        show_training(checkpoint, run)
        print(f"Next: onnxferry export {quoted(run)} --data {data_arguments(data, data_dir)}")


def run_folder(out: Path | None, resume: bool) -> Path:
    if resume and out is None:
        raise click.UsageError("--resume needs the run's folder in --out.")
    return out or new_folder("run")


def data_arguments(data: str, data_dir: Path | None) -> str:
    return quoted(data) + (f" --data-dir {quoted(data_dir)}" if data_dir else "")
