"""Open an ONNX Runtime session on an accelerator, by the route that its provider needs."""

from pathlib import Path
from typing import Any, TypeAlias

from onnxferry.errors import ProviderError
from onnxferry.ort import CPU_PROVIDER, onnxruntime, open_session, session_options
from onnxferry.providers import placement, plugins
from onnxferry.providers.base import Candidate, Device
from onnxferry.providers.verdict_cache import candidate_key

ProviderList: TypeAlias = list[tuple[str, dict[str, str]]]


def open_on_device(
    device: Device, content: bytes, providers: ProviderList, batch_size: int | None, record_placement: bool
) -> Any:
    # The only file that comes this way for the CPU is the NPU's.
    ort, options = onnxruntime(), session_options(1, emulate_int8=device.ort_name == CPU_PROVIDER)
    if batch_size is not None:
        options.add_free_dimension_override_by_name("batch", batch_size)
    if device.provider == "directml":
        options.enable_mem_pattern = False
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    if record_placement:
        placement.ask_for_record(options)
    if device.plugin_version is None:
        session = open_session(content, options, providers)
    else:
        options.add_provider_for_devices([plugins.ep_devices(device.ort_name)[device.index]], providers[0][1])
        session = open_session(content, options, providers=None)
    # A provider whose libraries do not load is dropped with no more than a log line.
    if device.ort_name.lower() not in map(str.lower, session.get_providers()):
        raise ProviderError(f"{device.ort_name} did not attach, so the model would run on the CPU")
    return session


def compile_cache(candidate: Candidate) -> Path:
    """A folder for this candidate alone: compilers reuse an old model's weights from a shared one."""
    folder = candidate.cache_dir / "compiled" / candidate_key(candidate)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "writable").touch()
    except OSError:
        return placement.scratch_folder()
    return folder
