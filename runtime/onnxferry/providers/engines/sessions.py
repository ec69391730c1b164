"""Open an ONNX Runtime session on an accelerator, by the route that its provider needs."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from onnxferry.errors import ProviderError
from onnxferry.providers.base import Candidate
from onnxferry.providers.devices import ep_devices
from onnxferry.providers.engines import placement
from onnxferry.system.ort import open_session, session_options

ProviderList: TypeAlias = list[tuple[str, dict[str, str]]]
ProvidersFor: TypeAlias = Callable[[Candidate, int | None], ProviderList]
"""For a candidate's session of one batch size."""
Configure: TypeAlias = Callable[[Any], None]
"""Changes a session's options."""


def plain_providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    return [(candidate.device.ort_name, dict(candidate.device.options))]


def open_on_device(
    candidate: Candidate,
    providers: ProviderList,
    dimensions: Mapping[str, int],
    record_placement: bool,
    configure: Configure | None = None,
) -> Any:
    device, source, options = candidate.device, candidate.file.source, session_options(1)
    for name, size in dimensions.items():
        options.add_free_dimension_override_by_name(name, size)
    if configure:
        configure(options)
    if record_placement:
        placement.ask_for_record(options)
    if device.plugin_version is None:
        session = open_session(source, options, providers)
    else:
        options.add_provider_for_devices([ep_devices(device.ort_name)[device.plugin_position]], providers[0][1])
        session = open_session(source, options, providers=None)
    # A provider whose libraries do not load is dropped with no more than a log line.
    if device.ort_name.lower() not in map(str.lower, session.get_providers()):
        raise ProviderError(f"{device.ort_name} did not attach, so the model would run on the CPU")
    return session
