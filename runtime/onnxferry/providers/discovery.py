"""List the devices that a provider offers on this machine."""

from onnxferry.errors import ProviderError
from onnxferry.providers import plugins
from onnxferry.providers.base import Device, Provider
from onnxferry.providers.devices import describe_device
from onnxferry.system.ort import onnxruntime


def find_devices(provider: Provider, index: int | None = None) -> list[Device]:
    """Every device of `provider`, or the one at `index`. Raises ProviderError if there is none. It loads any plugin."""
    return [provider.identify(device) for device in at_index(_all_devices(provider, index), index)]


def at_index(devices: list[Device], index: int | None) -> list[Device]:
    chosen = [device for device in devices if index in (None, device.index)]
    if not chosen:
        known = ", ".join(f"{device.provider}:{device.index}" for device in devices)
        raise ProviderError(f"there is no device {index}, only {known}")
    return chosen


def built_in_name(provider: Provider) -> str | None:
    # Some builds leave built-in providers out of get_ep_devices, and others plugins out of this list.
    available = {name.lower(): name for name in onnxruntime().get_available_providers()}
    found = next((available[name.lower()] for name in provider.ort_names if name.lower() in available), None)
    return found if plugins.registered_version(provider) is None else None


def _all_devices(provider: Provider, wanted_index: int | None) -> list[Device]:
    if built_in := built_in_name(provider):
        return [
            Device(provider.name, index, built_in, description, provider.hardware, options)
            for index, (description, options) in provider.built_in_devices(built_in, wanted_index).items()
        ]
    plugins.register(provider)
    version = plugins.registered_version(provider)
    for listed in filter(None, (plugins.own_devices(provider, name) for name in provider.ort_names)):
        return [
            Device(
                provider.name, index, found.ep_name, describe_device(found), provider.hardware, {}, version or "", at
            )
            for index, (at, found) in enumerate(listed.items())
        ]
    if version is not None:
        raise ProviderError("its plugin is installed, but finds no device")
    raise ProviderError(f"this ONNX Runtime does not have {provider.ort_names[0]}")
