"""What `bench` and `evaluate` do with a path: find the model's original and its data, then measure."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxferry.classifier import Classifier
from onnxferry.data import load_data
from onnxferry.data.held_out import select
from onnxferry.data.readers.named import named_set_at_hand
from onnxferry.errors import SettingError
from onnxferry.model.folder import read_model
from onnxferry.system.machine import describe_machine
from onnxferry.system.progress import Progress
from onnxferry_bench.comparison import compare, compare_on
from onnxferry_bench.evaluation import Evaluation, evaluate_on
from onnxferry_bench.original import original_checkpoint, original_module
from onnxferry_bench.results import Comparison
from onnxferry_bench.saved.baseline import Change, changes_since, require_same_hardware
from onnxferry_bench.saved.file import SavedRun, check_results_path
from onnxferry_bench.threshold import ThresholdSearch, find_threshold
from onnxferry_bench.two_models import Difference, against, require_comparable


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


def bench_and_keep(
    measure: Callable[[], Comparison], settings: dict[str, Any], save: Path | None, baseline: Path | None, limit: float
) -> tuple[Comparison, list[Change]]:
    """Results that fail against a baseline never replace it."""
    earlier, changes = SavedRun.read(baseline) if baseline else None, []
    if earlier:
        require_same_hardware(earlier, describe_machine())
    if save:
        check_results_path(save)
    comparisons: list[Comparison] = []

    def run() -> SavedRun:
        comparisons.append(measure())
        return SavedRun.of(comparisons[-1], settings)

    first = run()
    if earlier:
        changes = changes_since(earlier, first, run, limit)
    is_baseline = save and baseline and save.exists() and save.samefile(baseline)
    if save and not (is_baseline and not all(change.is_within(limit) for change in changes)):
        SavedRun.of(comparisons[-1], settings).save(save)
    return comparisons[-1], changes


def evaluate_export(
    path: Path,
    data: str,
    data_dir: Path | None,
    split: str | None,
    report: Path | None,
    baseline: Path | None,
    target_precision: float | None,
    progress: Progress,
    **runtime: Any,
) -> tuple[Evaluation, Difference | None, ThresholdSearch | None]:
    """`runtime` goes to `Classifier`."""
    if report:
        from onnxferry_bench.report import check_report_path, write_report

        check_report_path(report)
    model, old, difference = read_model(path), read_model(baseline) if baseline else None, None
    if old:
        require_comparable(model.info, old.info)
    with Classifier(model, **runtime) as classifier:
        dataset = load_data(data, data_dir, progress, model.info.task.is_multi_label)
        selection = select(dataset, model, split, old)
        evaluation = evaluate_on(classifier, dataset, selection, progress)
    search = find_threshold(evaluation, target_precision) if target_precision else None
    if old:
        with Classifier(old, **runtime) as classifier:
            difference = against(evaluation, classifier, dataset, selection, progress)
    if report:
        checkpoint, threads = original_checkpoint(model), [runtime["threads"]] if runtime.get("threads") else []
        module = checkpoint.module if checkpoint else None
        comparison = compare_on(
            module, model, dataset, selection, threads=threads, samples_rivals=True, progress=progress
        )
        write_report(report, model, evaluation, comparison, checkpoint, difference, dataset, search, progress)
    return evaluation, difference, search
