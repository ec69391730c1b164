"""Run backends against each other: open each, time it, and check its answers."""

import pickle
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from onnxferry.arrays import Pixels, with_rows
from onnxferry.errors import ProviderError
from onnxferry.model.tasks import Answers, task_of
from onnxferry.model.variants import MAX_DROP
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.progress import Progress
from onnxferry_bench.backends.base import Backend
from onnxferry_bench.disturbance import Round
from onnxferry_bench.harness.rounds import run_rounds
from onnxferry_bench.harness.worker import Inputs, Worker, WorkerError
from onnxferry_bench.predictions import Predictions
from onnxferry_bench.profile import OperatorTime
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
    peaks: dict[int, int] = field(default_factory=dict)
    profile: list[OperatorTime] | None = None

    def time(self, batch_size: int) -> Round | None:
        turn: Round | None = self.ask("time", batch_size, _SECONDS_PER_TURN)
        return replace(turn, is_exempt=True) if turn and self.backend.threads > usable_cpus() else turn

    def ask(self, method: str, *arguments: Any) -> Any:
        """Ask the worker, unless it has failed before."""
        try:
            return None if self.problem else self.worker.ask(method, *arguments)
        except WorkerError as error:
            self.problem = str(error)
            return None


def run_benchmark(
    backends: Sequence[Backend],
    images: Pixels | Inputs,
    batch_sizes: Sequence[int],
    batches: Iterable[Pixels],
    targets: Answers | None,
    progress: Progress,
    profiles: bool = False,
    rival_stride: int = 1,
) -> tuple[list[Result], list[str]]:
    """Time each backend on `images`, and score it on `batches`. Also returns why any dropped out.

    With a `rival_stride`, backends that are not ours get one image in so many. Agreement is then on those images.
    """
    inputs = images if callable(images) else partial(with_rows, images)
    with ExitStack() as workers:
        participants: list[_Participant] = []
        for backend in backends:
            progress("Starting the backends", len(participants), len(backends))
            participant = _Participant(backend, workers.enter_context(Worker()))
            participant.start_up = participant.ask("open", pickle.dumps(backend.open), inputs, min(batch_sizes))
            participant.peaks = {size: participant.ask("warm_up", size) for size in sorted(batch_sizes)}
            participants.append(participant)
        turns = [(participant, size) for size in batch_sizes for participant in participants]
        timed = run_rounds(turns, lambda turn: turn[0].time(turn[1]), progress)
        for (participant, size), rounds in timed.items():
            participant.timings.append(Timing.of(size, rounds, participant.peaks[size]))
        for participant in (each for each in participants if profiles and each.backend.checked):
            progress("Profiling", 0, 0)
            participant.profile = participant.ask("profile", min(batch_sizes))
        done = 0
        for batch in batches:
            progress("Checking answers", done, 0 if targets is None else len(targets))
            for participant in participants:
                own = batch if participant.backend.ours else batch[-done % rival_stride :: rival_stride]
                if len(own) and (scores := participant.ask("scores", own)) is not None:
                    participant.predictions.append(participant.backend.predictions(scores))
            done += len(batch)
    finished = [participant for participant in participants if not participant.problem]
    dropped = [f"{e.backend.name} on {e.backend.device}: {e.problem}." for e in participants if e.problem]
    if not finished:
        raise ProviderError(f"Nothing could be timed. {' '.join(dropped)}")
    return [_result(participant, finished[0], targets, rival_stride) for participant in finished], dropped


def _result(participant: _Participant, reference: _Participant, targets: Answers | None, stride: int) -> Result:
    backend, checked = participant.backend, participant.backend.checked
    predictions, accuracy, agreement, lost = None, None, None, 0.0
    if participant.predictions:
        shared, expected = (
            Predictions.joined(each.predictions).answers[:: stride if each.backend.ours else 1]
            for each in (participant, reference)
        )
        task = task_of(expected)
        agreement = task.agreement(shared, expected)
        if backend.ours or stride == 1:
            predictions = Predictions.joined(participant.predictions)
        if targets is not None:
            accuracy = task.agreement(predictions.answers, targets) if predictions else None
            lost = round(
                100 * (task.agreement(expected, targets[::stride]) - task.agreement(shared, targets[::stride])), 9
            )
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
        threads=backend.threads,
        device_description=checked.candidate.device.description if checked and checked.candidate else None,
        node_share=checked.outcome.node_share if checked else None,
        error_against_cpu=checked.outcome.probe_error if checked else None,
        profile=participant.profile,
    )
