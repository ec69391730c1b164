"""Run backends against each other: open each, time it, and check its answers."""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from onnxferry.arrays import Indices, Pixels
from onnxferry.errors import ProviderError
from onnxferry.model.tasks import SINGLE_LABEL
from onnxferry.model.variants import MAX_DROP
from onnxferry.system.progress import Progress
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.harness.rounds import run_rounds
from onnxferry_bench.harness.worker import Worker, WorkerError
from onnxferry_bench.predictions import Predictions
from onnxferry_bench.results import Result, Timing

_SECONDS_PER_TURN = 0.075


@dataclass(eq=False)
class _Participant:
    backend: Backend
    worker: Worker
    problem: str | None = None
    start_up: Any = None
    timings: list[Timing] = field(default_factory=list)
    predictions: list[Predictions] = field(default_factory=list)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Ask the worker, unless it has failed before."""
        try:
            return None if self.problem else self.worker.ask(method, *arguments)
        except WorkerError as error:
            self.problem = str(error)
            return None


def run_benchmark(
    backends: Sequence[Backend],
    images: Pixels,
    batch_sizes: Sequence[int],
    batches: Iterable[Pixels],
    targets: Indices | None,
    progress: Progress,
) -> tuple[list[Result], list[str]]:
    """Time each backend on `images`, and score it on `batches`. Also returns why any dropped out."""
    with ExitStack() as workers:
        participants: list[_Participant] = []
        for backend in backends:
            progress("Starting the backends", len(participants), len(backends))
            participant = _Participant(backend, workers.enter_context(Worker()))
            participant.start_up = participant.ask("open", pickle.dumps(backend.open), images, min(batch_sizes))
            participants.append(participant)
        turns = [(participant, size) for size in batch_sizes for participant in participants]
        timed = run_rounds(turns, lambda turn: turn[0].ask("time", turn[1], _SECONDS_PER_TURN), progress)
        for (participant, size), rounds in timed.items():
            participant.timings.append(Timing.of(size, rounds))
        done = 0
        for batch in batches:
            progress("Checking answers", done, 0 if targets is None else len(targets))
            for participant in participants:
                if (scores := participant.ask("scores", batch)) is not None:
                    participant.predictions.append(participant.backend.predictions(scores))
            done += len(batch)
    finished = [participant for participant in participants if not participant.problem]
    dropped = [f"{e.backend.name} on {e.backend.device}: {e.problem}." for e in participants if e.problem]
    if not finished:
        raise ProviderError(f"Nothing could be timed. {' '.join(dropped)}")
    return [_result(participant, finished[0], targets) for participant in finished], dropped


def _result(participant: _Participant, reference: _Participant, targets: Indices | None) -> Result:
    backend = participant.backend
    predictions, accuracy, agreement, lost, task = None, None, None, 0.0, SINGLE_LABEL
    if participant.predictions:
        predictions, expected = (
            Predictions.joined(participant.predictions),
            Predictions.joined(reference.predictions).answers,
        )
        agreement = task.agreement(predictions.answers, expected)
        if targets is not None:
            accuracy = task.agreement(predictions.answers, targets)
            lost = round(100 * (task.agreement(expected, targets) - accuracy), 9)
    return Result(
        backend.name,
        backend.device,
        backend.precision,
        backend.ours,
        backend.file_bytes,
        load_seconds=participant.start_up[0],
        first_call_seconds=participant.start_up[1],
        timings=participant.timings,
        accuracy=accuracy,
        agreement=agreement,
        default=backend.default,
        less_accurate=lost > MAX_DROP,
        predictions=predictions,
    )
