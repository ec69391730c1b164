"""`ship`: train, export, compare and report, each step handing its result to the next."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from onnxferry.data import load_data
from onnxferry.data.held_out import select_or_all
from onnxferry.errors import ProviderError
from onnxferry.system.progress import Progress
from onnxferry_bench.budget import Budget, Cost, method_for, require_fit
from onnxferry_bench.comparison import compare_on
from onnxferry_bench.evaluation import evaluation_of
from onnxferry_bench.report import check_report_path, write_report
from onnxferry_bench.results import Comparison
from onnxferry_export.pipeline import ExportResult, check_target, export
from onnxferry_export.writer import check_model_folder
from onnxferry_train import Checkpoint, TrainingOptions, train
from onnxferry_train.engine.distributed import is_secondary_rank
from onnxferry_train.run import check_run_folder


@dataclass(frozen=True)
class Shipped:
    model_folder: Path
    report: Path
    comparison: Comparison
    checkpoint: Checkpoint
    cost: Cost | None
    """What it was last measured at, if there was a budget."""


def ship(
    data: str,
    run: Path,
    options: TrainingOptions,
    *,
    data_dir: Path | None,
    force: bool,
    resume: bool,
    max_drop: float,
    budget: Budget,
    teacher: str | None,
    stage: Callable[[], AbstractContextManager[Progress]],
    on_trained: Callable[[Checkpoint], None],
    on_exported: Callable[[ExportResult], None],
) -> Shipped | None:
    """Each long step runs inside `stage`. Under `torchrun`, all but the main rank only train, and get None."""
    folder, report = run / "model", run / "report.html"
    check_target(options.target, has_data=True)
    if not is_secondary_rank():
        check_run_folder(run, force or resume)
        check_model_folder(folder)
        check_report_path(report)
    with stage() as progress:
        method = method_for(options, budget, teacher, max_drop)
        dataset = load_data(data, data_dir, progress, options.multi_label)
        checkpoint = train(dataset, run, options, force=force, resume=resume, progress=progress, method=method)
    if is_secondary_rank():
        return None
    on_trained(checkpoint)

    module, spec = checkpoint.module, checkpoint.spec
    with stage() as progress:
        exported = export(
            module,
            folder,
            labels=spec.labels,
            preprocessing=spec.preprocessing,
            data=dataset,
            target=options.target,
            max_drop=max_drop,
            multi_label=spec.multi_label,
            progress=progress,
        )
    on_exported(exported)
    cost = require_fit(budget, exported.model) if budget else None

    with stage() as progress:
        selection = select_or_all(dataset, exported.model)
        comparison = compare_on(module, exported.model, dataset, selection, samples_rivals=True, progress=progress)
        default = comparison.default
        if default is None or default.predictions is None:
            raise ProviderError(f"{folder} is written, but it did not run. {' '.join(comparison.left_out)}")
        evaluation = evaluation_of(
            default.predictions, dataset, selection, spec.labels, default.device, default.precision
        )
        write_report(report, exported.model, evaluation, comparison, checkpoint, data=dataset, progress=progress)
    return Shipped(folder, report, comparison, checkpoint, cost)
