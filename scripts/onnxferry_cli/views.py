"""How results look in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from onnxferry.model_files import Model
from onnxferry.timing import readable
from onnxferry_bench import Comparison, Evaluation, Result
from onnxferry_bench.results import MOST_POINTS_LOST
from onnxferry_cli.console import print_table
from onnxferry_cli.text import file_size, percent, printable

if TYPE_CHECKING:
    from onnxferry_train import Checkpoint

_MOST_CLASSES_SHOWN = 20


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
        end="\n\n",
    )


def show_files(model: Model, title: str) -> None:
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


def show_notes(notes: list[str]) -> None:
    for note in notes:
        print(printable(note))
    if notes:
        print()


def show_evaluation(evaluation: Evaluation) -> None:
    low, high = evaluation.interval
    worst = evaluation.worst_class
    scored = [score for score in evaluation.classes if score.count]
    title = "By class"
    if len(scored) > _MOST_CLASSES_SHOWN:
        scored = sorted(scored, key=lambda score: score.recall or 0)[:_MOST_CLASSES_SHOWN]
        title = f"The {_MOST_CLASSES_SHOWN} classes with the lowest recall"
    summary = [
        ("Accuracy", f"{evaluation.accuracy:.2%} (95% interval {low:.2%} to {high:.2%})"),
        ("Balanced accuracy", percent(evaluation.balanced_accuracy)),
        ("Worst class", f"{worst.label}, with a recall of {percent(worst.recall, 1)}"),
        ("Flagged unfamiliar", percent(evaluation.unfamiliar_share, 1)),
        ("Images", f"{evaluation.count:,} from {evaluation.data} ({evaluation.split})"),
        ("Ran on", f"{evaluation.provider}, {evaluation.precision}"),
    ]
    print_table("", ("", ""), summary, left=(0, 1))
    rows = [(s.label, f"{s.count:,}", percent(s.recall, 1), percent(s.precision, 1)) for s in scored]
    print_table(title, ("Class", "Images", "Recall", "Precision"), rows)


def show_comparison(comparison: Comparison) -> None:
    results, machine = comparison.results, comparison.machine
    reference = results[0]

    def name(result: Result) -> str:
        return f"{result.name} on {result.device}{' *' * result.less_accurate}"

    for position, batch in enumerate(comparison.batch_sizes):
        rows = []
        for result in results:
            timing = result.timings[position]
            speed_up = "" if result is reference else _ratio(result, reference, batch)
            latencies = map(readable, (timing.p50, timing.p90, timing.p99))
            rows.append((name(result), *latencies, f"{timing.images_per_second:,.0f}", speed_up))
        title = "One image" if batch == 1 else f"Batches of {batch:,}"
        print_table(title, ("", "p50", "p90", "p99", "Images/s", "Speed-up (range)"), rows)
        ours, peer = next((each for each in results if each.default), None), comparison.fastest_peer(batch)
        if ours and peer:
            lead = _ratio(ours, peer, batch)
            show_notes([f"Our default, {name(ours)}, is {lead} as fast as the best rival here, {name(peer)}."])
    rows = [
        (
            name(result),
            readable(result.load_seconds),
            readable(result.first_call_seconds),
            file_size(result.file_bytes),
            percent(result.accuracy),
            percent(result.agreement),
        )
        for result in results
    ]
    title = f"Start-up, size, and answers on {comparison.count:,} images" if comparison.count else "Start-up and size"
    print_table(title, ("", "Load", "First call", "Size", "Accuracy", "Agreement"), rows)
    notes = [f"Speed-up and agreement are against {name(reference)}. {machine['cpu']}, {machine['threads']} threads."]
    if any(result.less_accurate for result in results):
        notes.append(f"* More than {MOST_POINTS_LOST} points less accurate than that, so never named the best rival.")
    show_notes(notes + [f"Left out {reason}" for reason in comparison.left_out])


def _ratio(result: Result, other: Result, batch: int) -> str:
    return "{:.3g}x ({:.3g}-{:.3g})".format(*result.speed_over(other, batch))
