"""List the devices that a provider offers on this machine."""

from collections.abc import Mapping
from typing import Any

from onnxferry.errors import ProviderError
from onnxferry.ort import CPU_PROVIDER, onnxruntime
from onnxferry.providers import hardware, plugins
from onnxferry.providers.base import Device, Provider

# Built-in providers that take a device's index. OpenVINO's takes a type of device.
_INDEXED = ("cuda", "tensorrt", "migraphx", "directml")
_OPENVINO_TYPES = ("GPU", "NPU", "CPU")


def find_devices(provider: Provider, index: int | None = None) -> list[Device]:
    """Every device of `provider`, or the one at `index`. Raises ProviderError if there is none."""
    devices = _all_devices(provider, index)
    chosen = [device for device in devices if index in (None, device.index)]
    if not chosen:
        known = ", ".join(f"{provider.name}:{device.index}" for device in devices)
        raise ProviderError(f"there is no device {index}, only {known}")
    return [provider.identify(device) for device in chosen]


def _all_devices(provider: Provider, wanted_index: int | None) -> list[Device]:
    if provider.name == "cpu":
        return [Device("cpu", 0, CPU_PROVIDER, hardware.cpu_name(), provider.kinds)]
    # Some builds leave built-in providers out of get_ep_devices, and others plugins out of this list.
    available = {name.lower(): name for name in onnxruntime().get_available_providers()}
    built_in = next((available[name.lower()] for name in provider.ort_names if name.lower() in available), None)
    if built_in and plugins.registered_version(provider) is None:
        return _built_in_devices(provider, built_in, wanted_index)
    plugins.register(provider)
    version = plugins.registered_version(provider)
    for listed in filter(None, map(plugins.ep_devices, provider.ort_names)):
        return [
            Device(provider.name, index, found.ep_name, _describe(found), provider.kinds, {}, version or "")
            for index, found in enumerate(listed)
        ]
    if version is not None:
        raise ProviderError("its plugin is installed, but finds no device")
    raise ProviderError(f"this ONNX Runtime does not have {provider.ort_names[0]}")


def _built_in_devices(provider: Provider, ort_name: str, wanted_index: int | None) -> list[Device]:
    def device(index: int, description: str, options: Mapping[str, str]) -> Device:
        return Device(provider.name, index, ort_name, description, provider.kinds, options)

    listed = plugins.ep_devices(ort_name)
    if provider.name == "openvino":
        return [device(i, f"Intel {kind}", {"device_type": kind}) for i, kind in enumerate(_OPENVINO_TYPES)]
    if provider.name not in _INDEXED:
        return [device(0, _describe(listed[0]) if listed else ort_name, {})]
    descriptions = {
        int(found.ep_options.get("device_id", position)): _describe(found) for position, found in enumerate(listed)
    }
    # Where the build lists no devices, only opening a session tells whether an index exists.
    descriptions = descriptions or {wanted_index or 0: ort_name}
    return [device(index, text, {"device_id": str(index)}) for index, text in sorted(descriptions.items())]


def _describe(ep_device: Any) -> str:
    found = ep_device.device
    return found.metadata.get("Description") or f"{found.vendor} {found.type.name} {found.device_id:#06x}".strip()
