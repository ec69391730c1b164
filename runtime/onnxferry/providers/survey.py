"""A verdict on each file, on each device of some providers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from onnxferry.errors import ProviderError, SettingError
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.model.variants import VARIANTS
from onnxferry.providers.base import Candidate, Device, Outcome, Provider, Verdict
from onnxferry.providers.preference import file_order, reason_to_skip
from onnxferry.providers.registry import PROVIDERS, parse_provider
from onnxferry.providers.request import Request
from onnxferry.providers.verify.device_lists import listed_devices
from onnxferry.providers.verify.outcomes import cached_outcome, new_outcome
from onnxferry.providers.verify.watch import Watch
from onnxferry.system.ort import onnxruntime

Extent = Literal["contenders", "all", "all afresh"]
"""What is tried: only what could be chosen; all that is not cached; or all, whatever is cached."""


def survey(
    files: Sequence[OnnxFile], request: Request, names: Iterable[str], extent: Extent, watch: Watch | None = None
) -> list[Verdict]:
    onnxruntime()
    run = _Survey(_allowed_files(files, request.precision), request, extent, watch or Watch())
    for name in names:
        run.judge_provider(name)
    return run.verdicts


def verdict_on(candidate: Candidate, outcome: Outcome) -> Verdict:
    """With a remedy for its problem."""
    remedy: str | None = "Check that the device is present and update its driver, or use another provider."
    if outcome.problem is None or outcome.is_skipped:
        remedy = None
    elif "timed out" in outcome.problem:
        remedy = "If it is only slow to compile, allow a longer probe timeout."
    elif candidate.device.is_cpu:
        remedy = PROVIDERS[candidate.device.provider].remedy
    return Verdict(candidate.device.name, outcome, candidate, remedy)


@dataclass
class _Survey:
    files: Sequence[OnnxFile]
    request: Request
    extent: Extent
    watch: Watch
    verdicts: list[Verdict] = field(default_factory=list)

    def judge_provider(self, name: str) -> None:
        provider, index = parse_provider(name)
        try:
            devices = listed_devices(provider, index, self.request, self.watch, self.extent == "all afresh")
        except ProviderError as error:
            self.verdicts.append(Verdict(name, Outcome(str(error)), remedy=provider.remedy))
            return
        for device in devices:
            for candidate in self._candidates(provider, device):
                self.verdicts.append(verdict_on(candidate, self._outcome(provider, candidate)))

    def _candidates(self, provider: Provider, device: Device) -> list[Candidate]:
        request = self.request
        suitable = [file for file in self.files if device.hardware in file.variant.hardware]
        # A file singled out by the caller may run where it is not at its best.
        if not suitable and not provider.needs_own_file and (device.is_cpu or request.providers):
            suitable = list(self.files[:1])
        if not suitable:
            needed = " or ".join(row.file_name for row in VARIANTS.values() if device.hardware in row.hardware)
            problem = f"{device.description} takes only {needed}, which is not among the files given"
            self.verdicts.append(Verdict(device.name, Outcome(problem), remedy=provider.needs_own_file))
        candidates = [
            Candidate(device, file, mode, request.threads, request.cache_dir)
            for file in suitable
            for mode in provider.modes(file.signature, request.threads)
        ]
        return sorted(candidates, key=lambda each: file_order(each, request.goal)) if provider.compiles else candidates

    def _outcome(self, provider: Provider, candidate: Candidate) -> Outcome:
        request, watch, fresh = self.request, self.watch, self.extent == "all afresh"
        if not fresh and (outcome := cached_outcome(candidate, request)):
            return outcome
        if self.extent == "all" and not request.providers and provider.is_slow_to_compile(candidate):
            return Outcome("not tried: it can take a quarter of an hour to compile, so name the provider")
        if self.extent == "contenders" and (
            reason := reason_to_skip(candidate, self.verdicts, request, watch.is_in_background)
        ):
            return Outcome(f"not tried: {reason}")
        action = f"Compiling {candidate.file.name} for" if provider.compiles else f"Checking {candidate.file.name} on"
        watch.step(f"{action} {candidate.device.name}")
        return new_outcome(candidate, request, watch, fresh)


def _allowed_files(files: Sequence[OnnxFile], precision: str) -> list[OnnxFile]:
    allowed = [file for file in files if precision in ("auto", file.variant.precision)]
    if not allowed:
        names = ", ".join(file.name for file in files)
        raise SettingError(f"This model has no {precision} file, only {names}; `onnxferry inspect` says why.")
    return allowed
