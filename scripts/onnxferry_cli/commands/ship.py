import shutil
import sys
from pathlib import Path
from typing import Any

import click

from onnxferry_cli.commands.train import data_arguments, run_folder
from onnxferry_cli.options import gate_options, training_options
from onnxferry_cli.text import quoted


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
    **options: Any,
) -> None:
    """Train, export, benchmark and report: from labelled images to a model folder.

    DATA is fashion-sample (the default), fashion-mnist, mnist, a folder of IDX files, a folder with a
    sub-folder for each class, or a CSV list of paths and labels.
    """
    run = run_folder(out, resume)
    folder, report = run / "model", run / "report.html"
    from onnxferry_export import export  # First, since its error names the extra that brings all the rest.

    # isort: split
    from onnxferry import Classifier
    from onnxferry.data import load_data
    from onnxferry.data.held_out import NothingHeldOutError
    from onnxferry.model_files import read_model
    from onnxferry_bench import compare, evaluate
    from onnxferry_bench.report import check_report_path, write_report
    from onnxferry_cli import views
    from onnxferry_cli.console import showing_progress
    from onnxferry_export.folder import check_model_folder
    from onnxferry_export.pipeline import check_target
    from onnxferry_train import TrainingOptions, train
    from onnxferry_train.run import check_run_folder
    from onnxferry_train.team import is_follower

    check_target(target, has_data=True)
    if not is_follower():
        check_run_folder(run, force or resume)
        check_model_folder(folder)
        check_report_path(report)
    with showing_progress() as progress:
        dataset = load_data(data, data_dir, progress)
        checkpoint = train(
            dataset, run, TrainingOptions(target=target, **options), force=force, resume=resume, progress=progress
        )
    if is_follower():
        return
    views.show_training(checkpoint, run)
    spec = checkpoint.spec
    with showing_progress() as progress:
        export(
            checkpoint.module,
            folder,
            labels=spec.labels,
            preprocessing=spec.preprocessing,
            data=dataset,
            target=target,
            max_drop=max_drop,
            progress=progress,
        )
    exported = read_model(folder)
    views.show_files(exported, f"Exported to {folder}")
    with showing_progress() as progress:
        comparison = compare(checkpoint.module, folder, dataset, progress=progress)
        progress("Writing the report", 0, 0)
        with Classifier(exported) as classifier:
            try:
                evaluation = evaluate(classifier, dataset)
            except NothingHeldOutError:  # The report marks the figure.
                evaluation = evaluate(classifier, dataset, split="all")
        write_report(report, exported, evaluation, comparison, checkpoint)
    views.show_comparison(comparison)
    print(f"The model to hand on is {folder}, and the report is {report}. Next, try:")
    print(f"  {_program()} evaluate {quoted(folder)} {data_arguments(data, data_dir)}")
    print(f"  {_program()} predict {quoted(folder)} YOUR_PICTURE.png")


def _program() -> str:
    """How to call this command again: its environment may not be activated."""
    called = Path(sys.argv[0])
    if shutil.which("onnxferry") or called.stem != "onnxferry":
        return "onnxferry"
    return quoted(called.relative_to(Path.cwd()) if called.is_relative_to(Path.cwd()) else called)
