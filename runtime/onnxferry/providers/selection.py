"""From what the caller asked for to one open engine, with a verdict on everything that was considered."""

import logging
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnxferry.errors import ProviderError, SettingError, install_hint, require_choice
from onnxferry.model_files import Model, ModelFile
from onnxferry.ort import onnxruntime
from onnxferry.providers import verdict_cache
from onnxferry.providers.base import Candidate, Device, Engine, Outcome, Provider, Verdict
from onnxferry.providers.discovery import find_devices
from onnxferry.providers.preference import ranked
from onnxferry.providers.registry import PROVIDERS, parse_provider
from onnxferry.providers.trial import check_probes, describe_failure, run_trial

PRECISIONS = {
    "auto": ("fp32", "fp16", "int8", "npu"),
    "fp32": ("fp32",),
    "fp16": ("fp16",),
    "int8": ("int8", "npu"),
}
"""The kinds of file that each `precision` allows."""

GOALS = ("latency", "throughput", "efficiency")

_PASSING = re.compile(r"memory|alloc|signal 9\b|8007000E|0xc0000017|too many open|temporarily|busy", re.I)
"""Failures that may be gone at the next load."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    providers: tuple[str, ...]
    """Names to try in order; empty for `auto`."""
    precision: str
    goal: str
    threads: int
    cache_dir: Path
    probe_timeout: float | None = None

    def __post_init__(self) -> None:
        for name in self.providers:
            parse_provider(name)
        require_choice("precision", self.precision, PRECISIONS)
        require_choice("goal", self.goal, GOALS)
        if type(self.threads) is not int or not 1 <= self.threads <= 1024:
            raise SettingError(f"threads must be a whole number from 1 to 1024, not {self.threads!r}.")
        timeout = self.probe_timeout
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise SettingError(f"probe_timeout must be a number of seconds above zero, not {timeout!r}.")


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    engine: Engine
    verdicts: tuple[Verdict, ...]


def provider_names(provider: str | Sequence[str]) -> tuple[str, ...]:
    if not isinstance(provider, Sequence) or not provider:
        raise SettingError(f"provider must be a name or a list of names, not {provider!r}.")
    names = tuple(provider.split(",") if isinstance(provider, str) else provider)
    return () if len(names) == 1 and str(names[0]).lower() == "auto" else names


def choose(model: Model, request: Request, avoid: Collection[Candidate] = ()) -> Choice:
    """Open the best candidate that works, or raise with every cause and remedy."""
    considered: list[Verdict] = []
    for group in [[name] for name in request.providers] or [list(PROVIDERS)]:
        verdicts = survey(model, request, group)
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


def survey(model: Model, request: Request, names: Sequence[str], fresh: bool = False) -> list[Verdict]:
    """Judge every candidate of the named providers. `fresh` ignores cached verdicts."""
    onnxruntime()
    files = _allowed_files(model, request.precision)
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


def _allowed_files(model: Model, precision: str) -> list[ModelFile]:
    files = [file for file in model.files if file.info.kind in PRECISIONS[precision]]
    if not files:
        names = ", ".join(file.name for file in model.files)
        raise SettingError(f"This model has no {precision} file, only {names}; `onnxferry inspect` says why.")
    return files


def _judge_device(
    provider: Provider, device: Device, files: Sequence[ModelFile], request: Request, fresh: bool
) -> Iterator[Verdict]:
    suitable = [file for file in files if file.info.kind in device.kinds]
    # A file singled out by the caller may run where it is not at its best, but never on the NPU,
    # which gives wrong answers for any int8 but its own.
    if not suitable and provider.name != "npu" and (provider.name == "cpu" or request.providers):
        suitable = list(files[:1])
    if not suitable:
        needed = " or ".join(device.kinds)
        remedy = f"To make the NPU's file, {install_hint('quark')} and export with --target ryzen-ai."
        problem = f"{device.description} takes only the {needed} file, which is not among those given"
        yield Verdict(device.name, Outcome(problem), remedy=remedy if provider.name == "npu" else None)
    for file in suitable:
        for mode in provider.modes(request.threads):
            candidate = Candidate(device, file, mode, request.threads, request.cache_dir)
            yield _verdict(candidate, _outcome(provider, candidate, request, fresh))


def _outcome(provider: Provider, candidate: Candidate, request: Request, fresh: bool) -> Outcome:
    outcome = None if fresh else verdict_cache.recall(candidate)
    # Someone who names a provider may have just mended it.
    if outcome and not (outcome.problem and request.providers):
        return outcome
    if provider.name == "cpu":
        outcome = run_trial(candidate)
    else:
        from onnxferry.providers.child import NoChildError, run_trial_in_child

        try:
            outcome = run_trial_in_child(candidate, request.probe_timeout or provider.timeout)
        except NoChildError as error:
            if not request.providers:
                return Outcome(f"not tried: {error}; name the provider to try it in this process")
            outcome = run_trial(candidate)
    # A CPU is quick to try again, and its failures are of the moment.
    if not (outcome.problem and (provider.name == "cpu" or _PASSING.search(outcome.problem))):
        verdict_cache.remember(candidate, outcome)
    return outcome


def _verdict(candidate: Candidate, outcome: Outcome) -> Verdict:
    verdict = Verdict(candidate.device.name, outcome, candidate)
    if outcome.problem is None or outcome.problem.startswith("not tried"):
        return verdict
    if "timed out" in outcome.problem:
        return replace(verdict, remedy="If it is only slow to compile, allow a longer probe timeout.")
    if candidate.device.provider == "cpu":
        return replace(verdict, remedy=PROVIDERS["cpu"].remedy)
    return replace(verdict, remedy="Check that the device is present and update its driver, or use another provider.")


def refusal(verdicts: Sequence[Verdict]) -> str:
    # Each mode and file of one device tends to fail in the same way.
    distinct = {(verdict.provider, verdict.outcome.problem): verdict for verdict in verdicts}
    return "\n".join(f"Cannot use {verdict}" for verdict in distinct.values())
