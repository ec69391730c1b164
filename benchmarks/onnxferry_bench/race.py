"""Run contenders against each other: open each, time it, and check its answers."""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxferry.arrays import Indices, Pixels
from onnxferry.errors import ProviderError
from onnxferry.progress import Progress
from onnxferry_bench.contenders import Contender
from onnxferry_bench.results import MOST_POINTS_LOST, Result, Timing
from onnxferry_bench.rounds import run_rounds
from onnxferry_bench.worker import Worker, WorkerError

_SECONDS_PER_TURN = 0.075


@dataclass(eq=False)
class _Entrant:
    contender: Contender
    worker: Worker
    problem: str | None = None
    start_up: Any = None
    timings: list[Timing] = field(default_factory=list)
    answers: list[Indices] = field(default_factory=list)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Ask the worker, unless it has failed before."""
        try:
            return None if self.problem else self.worker.ask(method, *arguments)
        except WorkerError as error:
            self.problem = str(error)
            return None


def race(
    contenders: Sequence[Contender],
    images: Pixels,
    batch_sizes: Sequence[int],
    batches: Iterable[Pixels],
    targets: Indices | None,
    progress: Progress,
) -> tuple[list[Result], list[str]]:
    """Time each contender on `images`, and score it on `batches`. Also returns why any dropped out."""
    with ExitStack() as workers:
        entrants: list[_Entrant] = []
        for contender in contenders:
            progress("Starting the contenders", len(entrants), len(contenders))
            entrant = _Entrant(contender, workers.enter_context(Worker()))
            entrant.start_up = entrant.ask("open", pickle.dumps(contender.open), images, min(batch_sizes))
            entrants.append(entrant)
        turns = [(entrant, size) for size in batch_sizes for entrant in entrants]
        timed = run_rounds(turns, lambda turn: turn[0].ask("time", turn[1], _SECONDS_PER_TURN), progress)
        for (entrant, size), rounds in timed.items():
            entrant.timings.append(Timing.of(size, rounds))
        done = 0
        for batch in batches:
            progress("Checking answers", done, 0 if targets is None else len(targets))
            for entrant in entrants:
                entrant.answers.append(entrant.ask("classify", batch, entrant.contender.boundary))
            done += len(batch)
    finishers = [entrant for entrant in entrants if not entrant.problem]
    dropped = [f"{e.contender.name} on {e.contender.device}: {e.problem}." for e in entrants if e.problem]
    if not finishers:
        raise ProviderError(f"Nothing could be timed. {' '.join(dropped)}")
    return [_result(entrant, finishers[0], targets) for entrant in finishers], dropped


def _result(entrant: _Entrant, reference: _Entrant, targets: Indices | None) -> Result:
    contender = entrant.contender
    accuracy, agreement, lost = None, None, 0.0
    if entrant.answers:
        answers, expected = np.concatenate(entrant.answers), np.concatenate(reference.answers)
        agreement = float(np.mean(answers == expected))
    if targets is not None:
        accuracy = float(np.mean(answers == targets))
        lost = 100 * int(np.sum(expected == targets) - np.sum(answers == targets)) / len(targets)
    return Result(
        contender.name,
        contender.device,
        contender.precision,
        contender.ours,
        contender.file_bytes,
        load_seconds=entrant.start_up[0],
        first_call_seconds=entrant.start_up[1],
        timings=entrant.timings,
        accuracy=accuracy,
        agreement=agreement,
        default=contender.default,
        less_accurate=lost > MOST_POINTS_LOST,
    )
