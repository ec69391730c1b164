"""List the devices that a provider offers on this machine."""

from onnxferry.errors import ProviderError
from onnxferry.providers import plugins
from onnxferry.providers.base import Device, Provider
from onnxferry.providers.devices import describe_device
from onnxferry.system.ort import onnxruntime


def find_devices(provider: Provider, index: int | None = None) -> list[Device]:
    """Every device of `provider`, or the one at `index`. Raises ProviderError if there is none."""
    devices = _all_devices(provider, index)
    chosen = [device for device in devices if index in (None, device.index)]
    if not chosen:
        known = ", ".join(f"{provider.name}:{device.index}" for device in devices)
        raise ProviderError(f"there is no device {index}, only {known}")
    return [provider.identify(device) for device in chosen]


def _all_devices(provider: Provider, wanted_index: int | None) -> list[Device]:
    # Some builds leave built-in providers out of get_ep_devices, and others plugins out of this list.
    available = {name.lower(): name for name in onnxruntime().get_available_providers()}
    built_in = next((available[name.lower()] for name in provider.ort_names if name.lower() in available), None)
    if built_in and plugins.registered_version(provider) is None:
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
