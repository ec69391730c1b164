"""Tables on stdout, and progress on stderr."""

import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onnxferry.system.progress import Progress
from onnxferry.system.terminal import printable

_WIDTH_WHEN_PIPED = 120
_SECONDS_BETWEEN_LINES = 10


def print_table(
    title: str, headers: Sequence[str], rows: Iterable[Sequence[object]], left: Collection[int] = (0,)
) -> None:
    """Columns are right-aligned, except those in `left`."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, show_header=any(headers))
    for index, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _WIDTH_WHEN_PIPED)
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)
    console.print()


def show_notes(notes: list[str]) -> None:
    for note in notes:
        print(printable(note))
    if notes:
        print()


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal; elsewhere a line for each task, and one now and then while it lasts."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = (
        progress.SpinnerColumn("line"),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True, file=sys.stderr)
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bars:

        def update(task: str, done: int, total: int) -> None:
            if not bars.tasks or bars.tasks[0].description != printable(task):
                for old in bars.task_ids:
                    bars.remove_task(old)
                bars.add_task(printable(task), total=total or None)
            bars.update(bars.task_ids[0], completed=done)

        yield update


class _Lines:
    def __init__(self) -> None:
        self._task, self._shown_at = "", 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        if task != self._task or time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            how_far = f" {done / total:.0%}" if total and task == self._task else ""
            print(f"{printable(task)}...{how_far}", file=sys.stderr)
            self._task, self._shown_at = task, time.monotonic()
