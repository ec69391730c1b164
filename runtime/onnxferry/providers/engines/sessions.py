"""Open an ONNX Runtime session on an accelerator, by the route that its provider needs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from onnxferry.errors import ProviderError
from onnxferry.providers.base import Candidate
from onnxferry.providers.cache_key import candidate_key
from onnxferry.providers.devices import ep_devices
from onnxferry.providers.engines import placement
from onnxferry.system.ort import open_session, session_options

ProviderList: TypeAlias = list[tuple[str, dict[str, str]]]
Configure: TypeAlias = Callable[[Any], None]
"""Changes a session's options."""


def plain_providers(candidate: Candidate) -> ProviderList:
    return [(candidate.device.ort_name, dict(candidate.device.options))]


def open_on_device(
    candidate: Candidate,
    providers: ProviderList,
    batch_size: int | None,
    record_placement: bool,
    configure: Configure | None = None,
) -> Any:
    device, content, options = candidate.device, candidate.file.content, session_options(1)
    if batch_size is not None:
        options.add_free_dimension_override_by_name(candidate.file.signature.batch_axis, batch_size)
    if configure:
        configure(options)
    if record_placement:
        placement.ask_for_record(options)
    if device.plugin_version is None:
        session = open_session(content, options, providers)
    else:
        options.add_provider_for_devices([ep_devices(device.ort_name)[device.plugin_position]], providers[0][1])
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
