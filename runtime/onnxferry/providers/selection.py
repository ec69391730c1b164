"""From what the caller asked for to one open engine, with a verdict on everything that was considered."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnxferry.errors import ProviderError
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.providers.base import Candidate, Engine, Outcome, Verdict
from onnxferry.providers.preference import ranked
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.request import Request
from onnxferry.providers.survey import survey, verdict_on
from onnxferry.providers.verify.trial import check_probes, open_engine
from onnxferry.providers.verify.watch import Watch
from onnxferry.providers.windows_ml import install
from onnxferry.system.ort import describe_failure
from onnxferry.system.progress import Progress

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    engine: Engine
    verdicts: tuple[Verdict, ...]


def choose(
    files: Sequence[OnnxFile],
    request: Request,
    watch: Watch,
    avoid: Collection[Candidate] = (),
    current: Choice | None = None,
) -> Choice:
    """Open the best candidate that works, or raise with every cause and remedy. `current` is open already."""
    considered: list[Verdict] = []
    for group in [[name] for name in request.providers] or [_likeliest_first(request.goal)]:
        verdicts = survey(files, request, group, "contenders", watch)
        for verdict in ranked(verdicts, request.goal, is_named=bool(request.providers)):
            candidate = verdict.candidate
            assert candidate is not None
            if current and current.candidate == candidate:
                return Choice(current.candidate, current.engine, tuple(verdicts))
            watch.step(f"Loading {candidate.file.name} on {candidate.device.name}")
            try:
                if candidate in avoid:
                    raise ProviderError("it kept failing while in use")
                engine = open_engine(candidate)
                # A cached verdict may be older than a fault.
                check_probes(candidate, engine, (1,))
            except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
                verdicts[verdicts.index(verdict)] = verdict_on(candidate, Outcome(describe_failure(error)))
                continue
            for passed_over in considered:
                _log.warning("Passed over %s", passed_over)
            _log.info("Chose %s", verdict)
            return Choice(candidate, engine, (*considered, *verdicts))
        considered += verdicts
    tried = [verdict for verdict in considered if request.providers or verdict.candidate]
    raise ProviderError(refusal(tried or considered[:1]))


def _likeliest_first(goal: str) -> list[str]:
    """Once one has won, no other need compile."""
    first = ("cpu", "npu") if goal == "efficiency" else ("cpu",)
    return sorted(PROVIDERS, key=lambda name: PROVIDERS[name].hardware not in first)


def survey_afresh(
    files: Sequence[OnnxFile], request: Request, progress: Progress
) -> tuple[list[Verdict], Verdict | None]:
    """Every verdict, whatever is cached, and the best."""
    verdicts = survey(files, request, request.providers or PROVIDERS, "all afresh", Watch(progress))
    return verdicts, next(iter(ranked(verdicts, request.goal, bool(request.providers))), None)


def install_providers() -> tuple[list[str], list[str]]:
    """Download those that Windows ML offers for this PC. Returns their names, and any failures."""
    return install([name for row in PROVIDERS.values() if row.from_windows_ml for name in row.ort_names])


def refusal(verdicts: Sequence[Verdict]) -> str:
    # Each mode and file of one device tends to fail in the same way.
    distinct = {(verdict.provider, verdict.outcome.problem): verdict for verdict in verdicts}
    return "\n".join(f"Cannot use {verdict}" for verdict in distinct.values())
