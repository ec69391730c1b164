"""How results look in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from onnxferry.data.dataset import listed
from onnxferry.model.folder import ExportedModel
from onnxferry.system.terminal import printable
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench import Evaluation
from onnxferry_bench.threshold import ThresholdSearch
from onnxferry_bench.two_models import Difference
from onnxferry_cli.output.console import print_table, show_notes
from onnxferry_cli.output.text import percent

if TYPE_CHECKING:
    from onnxferry_bench.shipping import Shipped
    from onnxferry_train import Checkpoint

_MOST_CLASSES_SHOWN, _MOST_IMAGES_SHOWN = 20, 10


def show_training(checkpoint: "Checkpoint", run: Path) -> None:
    history = checkpoint.history
    kept = history[(checkpoint.best_epoch or len(history)) - 1]
    seconds = sum(epoch.seconds for epoch in history)
    validation = f"; validation accuracy {kept.validation_accuracy:.2%}" if kept.validation_accuracy is not None else ""
    print(
        printable(
            f"Trained {checkpoint.spec.name} for {len(history)} epoch{'s' * (len(history) > 1)} in {seconds:.0f} s, "
            f"and kept epoch {kept.number} in {run}: loss {kept.loss:.3f}{validation}."
        ),
    )
    print(*(printable(choice) for choice in checkpoint.choices), sep="\n", end="\n\n" if checkpoint.choices else "\n")
    if checkpoint.candidates:
        rows = [
            (
                row.description.rpartition("/")[2],
                row.role,
                row.precision,
                readable(row.seconds),
                file_size(row.file_bytes),
                percent(row.accuracy, 1),
            )
            for row in checkpoint.candidates
        ]
        print_table("Candidates", ("", "", "", "One image", "Size", "Validation"), rows, left=(0, 1, 2))
        if any(row.stage == "trial" for row in checkpoint.candidates):
            print("A trial is a short distillation. Its accuracy is PyTorch's, and the choice did not rest on it.\n")


def show_choice(shipped: "Shipped") -> None:
    """What runs, what it costs, and how to ask for less."""
    default, cost = shipped.comparison.default, shipped.cost
    assert default
    seconds = cost.seconds if cost else None if shipped.comparison.timing_failure else default.timing(1).p50
    time = f"{readable(seconds)} an image on {default.device}, " if seconds else ""
    advice = "--max-latency or --max-size"
    if cost:
        advice = "a tighter budget"
    elif seconds:
        advice = f"a budget such as --max-latency {float(f'{1e3 * seconds / 2:.1g}'):g}ms, or --max-size"
    print(
        f"Chose {shipped.checkpoint.spec.description}, in {default.precision}: {time}{file_size(default.file_bytes)}. "
        f"For something faster or smaller, give {advice}."
    )


def show_files(model: ExportedModel, title: str) -> None:
    rows = []
    for file in model.files:
        seen = file.info.validation
        measured = (percent(seen.accuracy), percent(seen.agreement), f"{seen.count:,}") if seen else ("-",) * 3
        rows.append((file.name, file_size(len(file.content)), *measured))
    print_table(title, ("File", "Size", "Validation accuracy", "Agrees with fp32", "Images"), rows)
    notes = [
        note if file.info.kind == "fp32" else f"{file.name}: {note}" for file in model.files for note in file.info.notes
    ]
    show_notes([*notes, *(f"Ignored: {reason}" for reason in model.ignored)])


def show_evaluation(evaluation: Evaluation) -> None:
    worst, is_tags = evaluation.worst_class, evaluation.task.is_multi_label
    scored, title = [score for score in evaluation.classes if score.count], "By tag" if is_tags else "By class"
    if len(scored) > _MOST_CLASSES_SHOWN:
        scored, title = (
            evaluation.worst_first[:_MOST_CLASSES_SHOWN],
            f"The worst {_MOST_CLASSES_SHOWN} of {len(scored):,}",
        )
    mark, accuracy = ", not held out" * bool(evaluation.seen), _with_interval(evaluation.accuracy, evaluation.interval)
    columns = {"Recall": "recall", "Precision": "precision"}
    if is_tags:
        columns |= {"F1": "f1", "Average precision": "average_precision"}
        figures = [
            (f"mAP{mark}", percent(evaluation.mean_average_precision)),
            ("Exactly their tags", accuracy),
            ("Worst tag", f"{worst.label}, with an F1 of {percent(worst.f1, 1)}"),
        ]
    else:
        figures = [
            (f"Accuracy{mark}", accuracy),
            ("Balanced accuracy", percent(evaluation.balanced_accuracy)),
            (
                "Worst class",
                f"{worst.label}, with a recall of {percent(worst.recall, 1)}" if evaluation.accuracy < 1 else "-",
            ),
            ("Flagged unfamiliar", percent(evaluation.unfamiliar_share, 1)),
        ]
    about = [
        ("Images", f"{evaluation.count:,} from {evaluation.data} ({evaluation.split})"),
        ("", evaluation.provenance),
        ("Ran on", f"{evaluation.provider}, {evaluation.precision}"),
    ]
    print_table("", ("", ""), figures + about, left=(0, 1))
    rows = [(s.label, f"{s.count:,}", *(percent(getattr(s, name), 1) for name in columns.values())) for s in scored]
    print_table(title, ("Tag" if is_tags else "Class", "Images", *columns), rows)


def show_difference(difference: Difference) -> None:
    low, high = difference.interval
    summary = [
        ("Old accuracy", f"{difference.old.accuracy:.2%}, on {difference.old.provider} in {difference.old.precision}"),
        ("Difference", f"{difference.points:+.2f} points (95% interval {low:+.2f} to {high:+.2f})"),
        ("Images", f"{len(difference.mended):,} mended, {len(difference.broken):,} broken"),
        ("", difference.verdict),
    ]
    if unknown := difference.old.unknown_classes:
        summary.append(("Not counted", f"{listed(unknown)}, which the old model lacks"))
    print_table("Against the old model", ("", ""), summary, left=(0, 1))
    moved = sorted(difference.classes, key=lambda each: -abs(each.recall - each.recall_before))[:_MOST_CLASSES_SHOWN]
    rows = [
        (
            each.label,
            f"{each.count:,}",
            percent(each.recall_before, 1),
            percent(each.recall, 1),
            each.mended,
            each.broken,
        )
        for each in difference.classes
        if each in moved
    ]
    if rows:
        title = f"Classes that moved: {len(rows)} of {len(difference.classes):,}"
        print_table(title, ("Class", "Images", "Recall before", "Now", "Mended", "Broken"), rows)
    for title, found in (("Broken", difference.broken), ("Mended", difference.mended)):
        if shown := [list(difference.describe(row).values()) for row in found[:_MOST_IMAGES_SHOWN].tolist()]:
            print_table(f"{title}: {len(shown)} of {len(found):,}", ("Image", "Is", "Before", "Now"), shown, range(4))


def show_threshold(search: ThresholdSearch) -> None:
    print(search.verdict)
    if found := search.threshold:
        summary = [
            ("Precision", _with_interval(found.precision, found.precision_interval)),
            ("Images kept", _with_interval(found.coverage, found.coverage_interval)),
            ("Measured on", f"{found.measured_on:,} images; {found.chosen_on:,} others chose the threshold"),
        ]
        print_table("", ("", ""), summary, left=(0, 1))


def _with_interval(share: float, interval: tuple[float, float]) -> str:
    return f"{share:.2%} (95% interval {interval[0]:.2%} to {interval[1]:.2%})"
