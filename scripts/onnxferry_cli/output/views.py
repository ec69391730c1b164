"""How results look in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from onnxferry.model.folder import ExportedModel
from onnxferry.model.variants import MAX_DROP
from onnxferry.system.terminal import printable
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench import Comparison, Evaluation, Result
from onnxferry_bench.results import format_ratio
from onnxferry_cli.output.console import print_table
from onnxferry_cli.output.text import percent

if TYPE_CHECKING:
    from onnxferry_bench.shipping import Shipped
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


def show_choice(shipped: "Shipped") -> None:
    """What runs, what it costs, and how to ask for less."""
    default, cost = shipped.comparison.default, shipped.cost
    assert default
    seconds = cost.seconds if cost else None if shipped.comparison.timing_failure else default.timing(1).p50
    time = f"{readable(seconds)} an image on {default.device}, " if seconds else ""
    advice = "--max-latency or --max-size"
    if seconds:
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
        (
            "Accuracy" + ", not held out" * bool(evaluation.seen),
            f"{evaluation.accuracy:.2%} (95% interval {low:.2%} to {high:.2%})",
        ),
        ("Balanced accuracy", percent(evaluation.balanced_accuracy)),
        ("Worst class", f"{worst.label}, with a recall of {percent(worst.recall, 1)}"),
        ("Flagged unfamiliar", percent(evaluation.unfamiliar_share, 1)),
        ("Images", f"{evaluation.count:,} from {evaluation.data} ({evaluation.split})"),
        ("", evaluation.provenance),
        ("Ran on", f"{evaluation.provider}, {evaluation.precision}"),
    ]
    print_table("", ("", ""), summary, left=(0, 1))
    rows = [(s.label, f"{s.count:,}", percent(s.recall, 1), percent(s.precision, 1)) for s in scored]
    print_table(title, ("Class", "Images", "Recall", "Precision"), rows)


def show_comparison(comparison: Comparison) -> None:
    results, machine, failure = comparison.results, comparison.machine, comparison.timing_failure
    if failure:
        show_notes([failure, "No times are shown. Run `onnxferry bench` when the machine is idle."])
    else:
        for batch in comparison.batch_sizes:
            _show_speed(comparison, batch)
    columns = {"": [_name(result) for result in results]}
    if not failure:
        columns["Load"] = [readable(result.load_seconds) for result in results]
        columns["First call"] = [readable(result.first_call_seconds) for result in results]
    columns["Size"] = [file_size(result.file_bytes) for result in results]
    columns["Accuracy"] = [percent(result.accuracy) for result in results]
    columns["Agreement"] = [percent(result.agreement) for result in results]
    if comparison.count:
        title = f"{'Size' if failure else 'Start-up, size'}, and answers on {comparison.count:,} images"
    else:
        title = "Size" if failure else "Start-up and size"
    print_table(title, list(columns), zip(*columns.values(), strict=True))
    relative = "Agreement is" if failure else "Speed-up and agreement are"
    notes = [f"{relative} against {_name(results[0])}. {machine['cpu']}, {machine['threads']} threads."]
    if any(result.less_accurate for result in results):
        notes.append(f"* More than {MAX_DROP} points less accurate than that, so never named the best rival.")
    show_notes(notes + [f"Left out {reason}" for reason in comparison.left_out])


def _show_speed(comparison: Comparison, batch: int) -> None:
    reference, rows = comparison.results[0], []
    for result in comparison.results:
        timing = result.timing(batch)
        speed_up = "" if result is reference else _ratio(result, reference, batch)
        latencies = map(readable, (timing.p50, timing.p90, timing.p99))
        rows.append((_name(result), *latencies, f"{timing.images_per_second:,.0f}", speed_up))
    title = "One image" if batch == 1 else f"Batches of {batch:,}"
    print_table(title, ("", "p50", "p90", "p99", "Images/s", "Speed-up (range)"), rows)
    ours, peer = comparison.default, comparison.fastest_peer(batch)
    if ours and peer:
        lead = _ratio(ours, peer, batch)
        show_notes([f"Our default, {_name(ours)}, is {lead} as fast as the best rival here, {_name(peer)}."])


def _name(result: Result) -> str:
    return f"{result.name} on {result.device}{' *' * result.less_accurate}"


def _ratio(result: Result, other: Result, batch: int) -> str:
    return "{}x ({}-{})".format(*map(format_ratio, result.speed_over(other, batch)))
