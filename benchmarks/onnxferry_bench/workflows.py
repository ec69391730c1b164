"""What `bench` and `evaluate` do with a path: find the model's original and its data, then measure."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxferry.classifier import Classifier
from onnxferry.data import load_data
from onnxferry.data.held_out import select
from onnxferry.data.readers.named import named_set_at_hand
from onnxferry.errors import SettingError
from onnxferry.model.folder import read_model
from onnxferry.system.progress import Progress
from onnxferry_bench.comparison import compare, compare_on
from onnxferry_bench.evaluation import Evaluation, evaluate_on
from onnxferry_bench.original import original_checkpoint, original_module
from onnxferry_bench.results import Comparison


def bench_export(
    path: Path,
    source: str | None,
    architecture: str | None,
    weights: Path | None,
    data: str | None,
    data_dir: Path | None,
    **options: Any,
) -> Comparison:
    """`options` go to `compare`."""
    model = read_model(path)
    module, why_not = original_module(model, source, architecture, weights)
    if why_not and options.get("peers"):
        raise SettingError(f"Cannot run the peers: {why_not}.")
    labelled = data or named_set_at_hand(model.info.trained_on, data_dir)
    comparison = compare(module, model, labelled, data_dir=data_dir, **options)
    missing = [f"PyTorch and its stock export: {why_not}."] * bool(why_not)
    return replace(comparison, left_out=missing + comparison.left_out)


def evaluate_export(
    path: Path,
    data: str,
    data_dir: Path | None,
    split: str | None,
    report: Path | None,
    progress: Progress,
    **runtime: Any,
) -> Evaluation:
    """`runtime` goes to `Classifier`."""
    if report:
        from onnxferry_bench.report import check_report_path, write_report

        check_report_path(report)
    model = read_model(path)
    with Classifier(model, **runtime) as classifier:
        dataset = load_data(data, data_dir, progress)
        selection = select(dataset, model, split)
        evaluation = evaluate_on(classifier, dataset, selection, progress)
    if report:
        checkpoint = original_checkpoint(model)
        comparison = compare_on(checkpoint.module if checkpoint else None, model, dataset, selection, progress=progress)
        progress("Writing the report", 0, 0)
        write_report(report, model, evaluation, comparison, checkpoint)
    return evaluation
