"""Each file on each device where the runtime finds that it works."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from onnxferry.classifier import Classifier
from onnxferry.errors import ProviderError
from onnxferry.model.folder import ExportedModel, ModelFile
from onnxferry.model.onnx_file import OnnxFile
from onnxferry.providers.base import Candidate
from onnxferry.providers.preference import ranked
from onnxferry.providers.registry import PROVIDERS
from onnxferry.providers.request import Request
from onnxferry.providers.selection import refusal
from onnxferry.providers.survey import survey
from onnxferry.system.cpus import usable_cpus
from onnxferry_bench.backends.base import Backend, Runner


def open_ours(file: ModelFile, provider: str, threads: int) -> Runner:
    return Runner(Classifier(ExportedModel((file,)), provider, threads=threads).logits)


def verified_backends(
    files: Sequence[OnnxFile],
    provider: str | Sequence[str],
    backend_for: Callable[[Candidate, str], Backend],
    threads: Sequence[int] = (),
) -> tuple[list[Backend], list[str]]:
    """Those that work, and why the rest are not there. `backend_for` also gets a name that only that device has.

    The CPU has a backend for each count of `threads`, and other devices have one.
    """
    *fewer, most = sorted(set(threads)) or [usable_cpus()]
    request, verdicts = Request.of(provider, threads=most), []
    for name in request.providers or PROVIDERS:
        judged = survey(files, request, [name], "all")
        if request.providers and not any(verdict.works for verdict in judged):
            raise ProviderError(refusal(judged))
        verdicts += judged
    best = ranked(verdicts, request.goal, bool(request.providers))[:1]
    backends: dict[tuple[str, str], Backend] = {}
    failures: dict[tuple[str, str], str] = {}
    for verdict in verdicts:
        if (candidate := verdict.candidate) is None:
            continue
        file, device = candidate.file, candidate.device
        key = device.name, file.name
        if not verdict.works:
            failures[key] = f"{file.name} on {device.name}: {verdict.outcome.problem}."
        elif key not in backends or verdict in best:
            backend = backend_for(candidate, f"{device.provider}:{device.index}")
            backends[key] = replace(backend, default=backend.ours and verdict in best, threads=most, checked=verdict)
    left_out = [reason for key, reason in failures.items() if key not in backends]
    if idle := [file.name for file in files if all(file.name != name for _, name in {*backends, *failures})]:
        left_out.append(f"{' and '.join(idle)}: made for a kind of device that is not in use here.")
    if absent := [verdict.provider for verdict in verdicts if not verdict.candidate]:
        left_out.append(f"{', '.join(absent)}: not available here; `onnxferry providers` says why.")
    with_fewer = [
        replace(backend_for(replace(verdict.candidate, threads=count), "cpu"), threads=count, checked=verdict)
        for count in fewer
        for verdict in (backend.checked for backend in backends.values())
        if verdict and verdict.candidate and verdict.candidate.device.is_cpu
    ]
    return [*with_fewer, *backends.values()], left_out


def our_backend(candidate: Candidate, provider: str) -> Backend:
    file = cast(ModelFile, candidate.file)
    opener = partial(open_ours, file, provider, candidate.threads)
    return Backend(file.name, candidate.device.name, candidate.precision, opener, len(file.content), file.info)
