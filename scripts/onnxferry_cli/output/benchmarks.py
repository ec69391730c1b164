"""How a benchmark looks in a terminal."""

from collections.abc import Sequence

from onnxferry.data.dataset import listed
from onnxferry.model.variants import MAX_DROP
from onnxferry.system.timing import readable
from onnxferry.system.units import file_size
from onnxferry_bench import Comparison, Result
from onnxferry_bench.results import format_ratio
from onnxferry_bench.saved.baseline import Change
from onnxferry_cli.output.console import print_table, show_notes
from onnxferry_cli.output.text import percent

_MOST_OPERATORS = 10


def show_comparison(comparison: Comparison) -> None:
    results, machine, failure = comparison.results, comparison.machine, comparison.timing_failure
    if failure:
        show_notes([failure, "No times are shown. Run `onnxferry bench` when the machine is idle."])
    else:
        for batch in comparison.batch_sizes:
            _show_speed(comparison, batch)
    _show_start_up_and_answers(comparison)
    for result in results:
        _show_profile(result, _name(comparison, result))
    counts = sorted({result.threads for result in results})
    relative = "Agreement is" if failure else "Speed-up and agreement are" if comparison.count else "Speed-up is"
    threads = " with as many threads" if results[0].device_description is None else " with the most threads"
    reference = f"{results[0].name} on {results[0].device}" + threads * (len(counts) > 1)
    counted = f"{', '.join(map(str, counts))} thread{'s' * (counts != [1])}"
    notes = [f"{relative} against {reference}. {machine['cpu']}, {counted}."]
    if counts[-1] > machine["threads"]:
        notes.append(
            f"Only {machine['threads']} CPUs may be used, so rows with more threads were not checked for other load."
        )
    if any(result.less_accurate for result in results):
        notes.append(f"* More than {MAX_DROP} points less accurate than that, so never named the best rival.")
    show_notes(notes + [f"Left out {reason}" for reason in comparison.left_out])


def show_changes(changes: Sequence[Change], limit: float) -> None:
    rows = [
        (
            change.title,
            readable(change.before),
            "not timed" if change.now is None else readable(change.now),
            "-" if change.slowdown is None else f"{change.slowdown:+.1f}%",
            "ok" if change.is_within(limit) else "FAILED",
        )
        for change in changes
    ]
    if rows:
        print_table("Against the baseline, in the best rounds", ("", "Before", "Now", "Slowdown", ""), rows)


def _show_speed(comparison: Comparison, batch: int) -> None:
    rows = []
    for result in comparison.at(batch):
        timing, reference = result.timing(batch), comparison.reference_for(result, batch)
        speed_up = "" if result is reference else _ratio(result, reference, batch)
        latencies = map(readable, (timing.p50, timing.p90, timing.p99))
        rate = f"{timing.images_per_second:,.{int(timing.images_per_second < 100)}f}"
        rows.append((_name(comparison, result), *latencies, rate, file_size(timing.peak_memory_bytes), speed_up))
    title, unit, work = "One image" if batch == 1 else f"Batches of {batch:,}", "Images/s", comparison.workload
    if work and work.inputs != "images":
        shapes = ", ".join(f"{name}={'x'.join(map(str, shape))}" for name, shape in work.shapes[batch].items())
        title, unit = f"A batch of {batch:,}: {shapes}", "Items/s"
    print_table(title, ("", "p50", "p90", "p99", unit, "Peak memory", "Speed-up (range)"), rows)
    if (ours := comparison.default) and (peer := comparison.fastest_peer(batch)):
        lead, names = _ratio(ours, peer, batch), [_name(comparison, each) for each in (ours, peer)]
        show_notes([f"Our default, {names[0]}, is {lead} as fast as the best rival here, {names[1]}."])


def _show_start_up_and_answers(comparison: Comparison) -> None:
    results, failure = comparison.results, comparison.timing_failure
    columns = {"": [_name(comparison, result) for result in results]}
    if not failure:
        columns["Load"] = [readable(result.load_seconds) for result in results]
        columns["First call"] = [readable(result.first_call_seconds) for result in results]
    columns["Size"] = [file_size(result.file_bytes) for result in results]
    if any(errors := [each.error_against_cpu is not None for each in results]):
        columns["Nodes"] = [percent(result.node_share, 0) for result in results]
        columns["Error"] = [
            f"{each.error_against_cpu:.1e}" if has else "-" for each, has in zip(results, errors, strict=True)
        ]
    title = "Size" if failure else "Start-up and size"
    if comparison.count:
        columns["Accuracy"] = [percent(result.accuracy) for result in results]
        columns["Agreement"] = [percent(result.agreement) for result in results]
        title = f"{'Size' if failure else 'Start-up, size'}, and answers on {comparison.count:,} images"
    print_table(title, list(columns), zip(*columns.values(), strict=True))


def _show_profile(result: Result, name: str) -> None:
    if not result.profile:
        return
    rows = [
        (each.operator, "cpu" if each.is_on_cpu else result.device, len(each.nodes), percent(each.share, 1))
        for each in result.profile[:_MOST_OPERATORS]
    ]
    title = f"The dearest operators of {name}: {len(rows)} of {len(result.profile)}"
    print_table(title, ("Operator", "Ran on", "Nodes", "Time"), rows, left=(0, 1))
    if result.device != "cpu":
        fallen = [
            f"Fell to the CPU: {each.operator} {listed(each.nodes)}." for each in result.profile if each.is_on_cpu
        ]
        show_notes(fallen or ["No node fell to the CPU."])


def _name(comparison: Comparison, result: Result) -> str:
    is_swept = result.device == "cpu" and len({each.threads for each in comparison.results}) > 1
    threads = f", {result.threads} thread{'s' * (result.threads > 1)}" * is_swept
    return f"{result.name} on {result.device}{threads}{' *' * result.less_accurate}"


def _ratio(result: Result, other: Result, batch: int) -> str:
    return "{}x ({}-{})".format(*map(format_ratio, result.speed_over(other, batch)))
