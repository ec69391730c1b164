"""The types that the provider modules share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from onnxferry.arrays import Floats, Pixels
from onnxferry.model_files import ModelFile
from onnxferry.timing import readable


@dataclass(frozen=True)
class Device:
    provider: str
    index: int
    ort_name: str
    description: str
    kinds: tuple[str, ...]
    """The kinds of model file that suit it."""
    options: Mapping[str, str] = field(default_factory=dict)
    plugin_version: str | None = None
    """None for a provider that is built into ONNX Runtime."""

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.index}" if self.index else self.provider


@dataclass(frozen=True)
class Candidate:
    """One way to run a model: a file on a device, in one of its provider's modes."""

    device: Device
    file: ModelFile
    mode: str
    threads: int
    cache_dir: Path

    @property
    def precision(self) -> str:
        return "int8" if self.file.info.kind == "npu" else self.file.info.kind


class Engine(Protocol):
    """An open candidate. Any thread may call it, with a C-contiguous batch that is not empty."""

    sessions: list[Any]
    batch_sizes: tuple[int, ...]
    """Batch sizes that between them take every path through the engine."""

    def run(self, batch: Pixels) -> Floats: ...

    def run_alone(self, batch: Pixels) -> Floats:
        """Like `run`, for a caller that already keeps the other cores busy."""


@dataclass(frozen=True)
class Provider:
    """One row of the provider table."""

    name: str
    ort_names: tuple[str, ...]
    kinds: tuple[str, ...]
    remedy: str
    open: Callable[[Candidate, bool], Engine]
    """Opens a candidate; the flag asks its sessions to record where each node went."""
    modes: Callable[[int], tuple[str, ...]] = lambda threads: ("",)
    identify: Callable[[Device], Device] = lambda device: device
    """Adds what only this provider knows about a device, or raises ProviderError."""
    plugin_package: str | None = None
    from_windows_ml: bool = False
    timeout: float = 120.0
    tolerance: float = 0.0
    """Allows more probe error than the file's kind does, on a device that rounds more coarsely."""


@dataclass(frozen=True)
class Outcome:
    """What trying a candidate showed."""

    problem: str | None = None
    node_share: float | None = None
    probe_error: float | None = None
    startup_seconds: float | None = None
    latency_seconds: float | None = None
    images_per_second: float | None = None


@dataclass(frozen=True)
class Verdict:
    """One line of `explain()`: a candidate and its outcome, or a provider that offers none."""

    provider: str
    outcome: Outcome
    candidate: Candidate | None = None
    remedy: str | None = None

    @property
    def works(self) -> bool:
        return self.outcome.problem is None

    @property
    def title(self) -> str:
        if self.candidate is None:
            return self.provider
        mode = f" ({self.candidate.mode})" if self.candidate.mode else ""
        return f"{self.provider} with {self.candidate.file.name}{mode}"

    def __str__(self) -> str:
        outcome = self.outcome
        if outcome.latency_seconds is None or not self.works:
            return f"{self.title}: {outcome.problem}. {self.remedy or ''}".rstrip()
        return (
            f"{self.title}: works; {readable(outcome.latency_seconds)} an image, "
            f"{outcome.images_per_second:,.0f} images/s in batches, "
            f"{outcome.node_share:.0%} of the nodes, probe error {outcome.probe_error:.1e}"
        )
