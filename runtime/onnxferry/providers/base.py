"""The types that the provider modules share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from onnxferry.arrays import Tensors
from onnxferry.errors import install_hint
from onnxferry.model.onnx_file import OnnxFile, Signature
from onnxferry.providers.devices import Numbered, one_device
from onnxferry.system.timing import readable


@dataclass(frozen=True)
class Device:
    provider: str
    index: int
    ort_name: str
    description: str
    hardware: str
    """Its kind, as the table of variants names it."""
    options: Mapping[str, str] = field(default_factory=dict)
    plugin_version: str | None = None
    """None for a provider that is built into ONNX Runtime."""
    plugin_position: int = 0
    """Its place among all the devices that its plugin lists."""

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.index}" if self.index else self.provider

    @property
    def is_cpu(self) -> bool:
        return self.hardware == "cpu"


@dataclass(frozen=True)
class Candidate:
    """One way to run a model: a file on a device, in one of its provider's modes."""

    device: Device
    file: OnnxFile
    mode: str
    threads: int
    cache_dir: Path

    @property
    def precision(self) -> str:
        return self.file.variant.precision


class Engine(Protocol):
    """An open candidate. Any thread may call it, with tensors that are not empty."""

    sessions: list[Any]
    batch_sizes: tuple[int, ...]
    """Batch sizes that between them take every path through the engine."""

    def run(self, inputs: Tensors) -> Tensors: ...

    def run_alone(self, inputs: Tensors) -> Tensors:
        """Like `run`, for a caller that already keeps the other cores busy."""


@dataclass(frozen=True)
class Provider:
    """One row of the provider table."""

    name: str
    ort_names: tuple[str, ...]
    remedy: str
    open: Callable[[Candidate, bool], Engine]
    """Opens a candidate; the flag asks its sessions to record where each node went."""
    hardware: str = "gpu"
    aliases: tuple[str, ...] = ()
    built_in_devices: Callable[[str, int | None], Numbered] = one_device
    """Its devices, where ONNX Runtime has it built in, given the name that it has there and any index asked for."""
    plugin_package: str | None = None
    plugin_device_type: str | None = None
    """For a plugin that lists other hardware beside its own."""
    from_windows_ml: bool = False
    identify: Callable[[Device], Device] = lambda device: device
    """Adds what only this provider knows about a device, or raises ProviderError."""
    modes: Callable[[Signature, int], tuple[str, ...]] = lambda signature, threads: ("",)
    reported_node_share: Callable[[Candidate], float | None] = lambda candidate: None
    """Its own count of the nodes that it took, if that tells more than ONNX Runtime's."""
    needs_own_file: str | None = None
    """If it gives wrong answers for a file that was made for other hardware, how to make the right one."""
    claims_gpu: bool = False
    """Whether a cluster must set a GPU aside for it."""
    compiles: bool = False
    """Whether it can take minutes to compile a model."""
    is_slow_to_compile: Callable[[Candidate], bool] = lambda candidate: False
    """Whether this one takes too long for a load that blocks, unless it is asked for."""
    least_call_seconds: float = 0.0
    """No model is faster than this on it."""
    has_batches: bool = True
    library_to_load: Callable[[Path], Path] = lambda library: library
    """For a plugin that does not work where it is installed."""
    tolerance: float = 0.0
    """Allows more probe error than the file's kind does, on a device that rounds more coarsely."""

    @property
    def timeout(self) -> float:
        return 1800.0 if self.compiles else 120.0


def swap_runtime_hint(extra: str) -> str:
    return f"uninstall this ONNX Runtime and {install_hint(extra)}"


@dataclass(frozen=True)
class Outcome:
    """What trying a candidate showed."""

    problem: str | None = None
    node_share: float | None = None
    probe_error: float | None = None
    startup_seconds: float | None = None
    latency_seconds: float | None = None
    images_per_second: float | None = None

    @property
    def is_skipped(self) -> bool:
        return self.problem is not None and self.problem.startswith("not tried")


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
        speed = f"{readable(outcome.latency_seconds)} a call"
        if self.candidate and self.candidate.file.signature.batch_axis:
            speed = (
                f"{readable(outcome.latency_seconds)} an image, {outcome.images_per_second:,.0f} images/s in batches"
            )
        return (
            f"{self.title}: works; {speed}, "
            f"{outcome.node_share:.0%} of the nodes, probe error {outcome.probe_error:.1e}"
        )
