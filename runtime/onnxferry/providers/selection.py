"""From what the caller asked for to one open engine, with a verdict on everything that was considered."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from onnxferry.errors import ProviderError, SettingError
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.model.variants import VARIANTS
from onnxferry.providers.base import Candidate, Device, Engine, Outcome, Provider, Verdict
from onnxferry.providers.discovery import find_devices
from onnxferry.providers.preference import ranked
from onnxferry.providers.registry import PROVIDERS, parse_provider
from onnxferry.providers.request import Request
from onnxferry.providers.verify import verdict_cache
from onnxferry.providers.verify.trial import check_probes, run_trial
from onnxferry.providers.windows_ml import install
from onnxferry.system.ort import describe_failure, onnxruntime
from onnxferry.system.progress import Progress

_PASSING = re.compile(r"memory|alloc|signal 9\b|8007000E|0xc0000017|too many open|temporarily|busy", re.I)
"""Failures that may be gone at the next load."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    engine: Engine
    verdicts: tuple[Verdict, ...]


def choose(files: Sequence[OnnxFile], request: Request, avoid: Collection[Candidate] = ()) -> Choice:
    """Open the best candidate that works, or raise with every cause and remedy."""
    considered: list[Verdict] = []
    for group in [[name] for name in request.providers] or [list(PROVIDERS)]:
        verdicts = survey(files, request, group)
        for verdict in ranked(verdicts, request.goal, is_named=bool(request.providers)):
            assert verdict.candidate is not None
            try:
                if verdict.candidate in avoid:
                    raise ProviderError("it kept failing while in use")
                engine = PROVIDERS[verdict.candidate.device.provider].open(verdict.candidate, False)
                # A cached verdict may be older than a fault.
                check_probes(verdict.candidate, engine, (1,))
            except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
                verdicts[verdicts.index(verdict)] = _verdict(verdict.candidate, Outcome(describe_failure(error)))
                continue
            for passed_over in considered:
                _log.warning("Passed over %s", passed_over)
            _log.info("Chose %s", verdict)
            return Choice(verdict.candidate, engine, (*considered, *verdicts))
        considered += verdicts
    tried = [verdict for verdict in considered if request.providers or verdict.candidate]
    raise ProviderError(refusal(tried or considered[:1]))


def survey(files: Sequence[OnnxFile], request: Request, names: Sequence[str], fresh: bool = False) -> list[Verdict]:
    """Judge every candidate of the named providers. `fresh` ignores cached verdicts."""
    onnxruntime()
    files = _allowed_files(files, request.precision)
    verdicts: list[Verdict] = []
    for name in names:
        provider, index = parse_provider(name)
        try:
            devices = find_devices(provider, index)
        except ProviderError as error:
            verdicts.append(Verdict(name, Outcome(str(error)), remedy=provider.remedy))
            continue
        for device in devices:
            verdicts += _judge_device(provider, device, files, request, fresh)
    return verdicts


def survey_afresh(
    files: Sequence[OnnxFile], request: Request, progress: Progress
) -> tuple[list[Verdict], Verdict | None]:
    """Every verdict, whatever is cached, and the best."""
    names, verdicts = request.providers or PROVIDERS, []
    for done, name in enumerate(names):
        progress("Trying providers", done, len(names))
        verdicts += survey(files, request, [name], fresh=True)
    return verdicts, next(iter(ranked(verdicts, request.goal, bool(request.providers))), None)


def install_providers() -> list[str]:
    """Download those that Windows ML offers for this PC, and return their names."""
    return install([name for row in PROVIDERS.values() if row.from_windows_ml for name in row.ort_names])


def _allowed_files(files: Sequence[OnnxFile], precision: str) -> list[OnnxFile]:
    allowed = [file for file in files if precision in ("auto", file.variant.precision)]
    if not allowed:
        names = ", ".join(file.name for file in files)
        raise SettingError(f"This model has no {precision} file, only {names}; `onnxferry inspect` says why.")
    return allowed


def _judge_device(
    provider: Provider, device: Device, files: Sequence[OnnxFile], request: Request, fresh: bool
) -> Iterator[Verdict]:
    suitable = [file for file in files if device.hardware in file.variant.hardware]
    # A file singled out by the caller may run where it is not at its best.
    if not suitable and not provider.needs_own_file and (device.is_cpu or request.providers):
        suitable = list(files[:1])
    if not suitable:
        needed = " or ".join(row.kind for row in VARIANTS.values() if device.hardware in row.hardware)
        problem = f"{device.description} takes only the {needed} file, which is not among those given"
        yield Verdict(device.name, Outcome(problem), remedy=provider.needs_own_file)
    for file in suitable:
        for mode in provider.modes(file.signature, request.threads):
            candidate = Candidate(device, file, mode, request.threads, request.cache_dir)
            yield _verdict(candidate, _outcome(provider, candidate, request, fresh))


def _outcome(provider: Provider, candidate: Candidate, request: Request, fresh: bool) -> Outcome:
    outcome = None if fresh else verdict_cache.recall(candidate)
    # Someone who names a provider may have just mended it.
    if outcome and not (outcome.problem and request.providers):
        return outcome
    if candidate.device.is_cpu:
        outcome = run_trial(candidate)
    else:
        from onnxferry.providers.verify.child import NoChildError, run_trial_in_child

        try:
            outcome = run_trial_in_child(candidate, request.probe_timeout or provider.timeout)
        except NoChildError as error:
            if not request.providers:
                return Outcome(f"not tried: {error}; name the provider to try it in this process")
            outcome = run_trial(candidate)
    # A CPU is quick to try again, and its failures are of the moment.
    if not (outcome.problem and (candidate.device.is_cpu or _PASSING.search(outcome.problem))):
        verdict_cache.remember(candidate, outcome)
    return outcome


def _verdict(candidate: Candidate, outcome: Outcome) -> Verdict:
    verdict = Verdict(candidate.device.name, outcome, candidate)
    if outcome.problem is None or outcome.problem.startswith("not tried"):
        return verdict
    if "timed out" in outcome.problem:
        return replace(verdict, remedy="If it is only slow to compile, allow a longer probe timeout.")
    if candidate.device.is_cpu:
        return replace(verdict, remedy=PROVIDERS[candidate.device.provider].remedy)
    return replace(verdict, remedy="Check that the device is present and update its driver, or use another provider.")


def refusal(verdicts: Sequence[Verdict]) -> str:
    # Each mode and file of one device tends to fail in the same way.
    distinct = {(verdict.provider, verdict.outcome.problem): verdict for verdict in verdicts}
    return "\n".join(f"Cannot use {verdict}" for verdict in distinct.values())
