"""Has a model become slower than it was on this hardware?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from onnxferry.errors import SettingError
from onnxferry_bench.saved.file import Row, SavedRun

MAX_SLOWDOWN = 10.0
"""In per cent."""
MOST_ATTEMPTS = 10

_Key = tuple[str, str, int, str]


@dataclass(frozen=True)
class Change:
    title: str
    before: float
    now: float | None
    """The medians of the best rounds, since other work only ever adds time. None if it did not run."""

    @property
    def slowdown(self) -> float | None:
        return None if self.now is None else 100 * (self.now / self.before - 1)

    def is_within(self, limit: float) -> bool:
        return self.slowdown is not None and self.slowdown <= limit


def require_same_hardware(baseline: SavedRun, machine: dict[str, Any]) -> None:
    then, now = (
        f"{each['cpu']} ({each.get('cpu_model')}) with {each.get('threads')} CPUs"
        for each in (baseline.machine, machine)
    )
    if then != now:
        raise SettingError(f"The baseline is from other hardware: {then}, and this is {now}. Save a new one here.")
    if any(row.failure for row in baseline.rows):
        raise SettingError("The baseline's timing failed, since the machine was busy. Save a new one.")


def changes_since(baseline: SavedRun, first: SavedRun, again: Callable[[], SavedRun], limit: float) -> list[Change]:
    """A slowdown must show in every one of a few runs. The model's weights may have changed."""
    before, runs = dict(_keyed(baseline)), [first]
    _require_same_devices(baseline, first)
    # A device or a file that has dropped out is a regression, unless it was not asked for.
    asked = {(row.threads, row.shapes_text) for row in first.rows}
    is_sweep = first.settings["provider"] == baseline.settings.get("provider")
    wanted = {key: row for key, row in before.items() if key in dict(_keyed(first)) or (is_sweep and key[2:] in asked)}
    if baseline.inputs != first.inputs or not wanted.keys() & dict(_keyed(first)).keys():
        theirs = "; ".join(dict.fromkeys(f"{row.shapes_text} on {row.threads} threads" for row in baseline.rows))
        raise SettingError(f"The baseline did other work, with {baseline.inputs} inputs: {theirs}.")
    while True:
        timed = [(key, row.best_round) for run in runs for key, row in _keyed(run) if not row.failure]
        changes = [
            Change(_title(key), row.best_round, min((time for other, time in timed if other == key), default=None))
            for key, row in wanted.items()
        ]
        if len(runs) == MOST_ATTEMPTS or all(change.is_within(limit) for change in changes):
            return changes
        runs.append(again())


def _keyed(run: SavedRun) -> Iterator[tuple[_Key, Row]]:
    """Our own rows. An export's files are told apart by name, and any other file may have been renamed."""
    for row in (row for row in run.rows if row.device_description is not None):
        yield (row.backend if run.inputs == "images" else "the model", row.device, row.threads, row.shapes_text), row
        if row.is_default:
            yield ("the default", "", row.threads, row.shapes_text), row


def _title(key: _Key) -> str:
    name, device, threads, shapes = key
    return f"{name}{device and ' on '}{device}, {threads} thread{'s' * (threads > 1)}, {shapes}"


def _require_same_devices(baseline: SavedRun, run: SavedRun) -> None:
    then, now = ({row.device: row.device_description for _, row in _keyed(each)} for each in (baseline, run))
    for name in then.keys() & now.keys():
        if then[name] != now[name]:
            raise SettingError(f"The baseline is from other hardware: its {name} is {then[name]}, not {now[name]}.")
