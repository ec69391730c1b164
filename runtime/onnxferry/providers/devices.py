"""The devices that ONNX Runtime lists, and how a provider that is built into it numbers them."""

from typing import Any, TypeAlias

from onnxferry.system.ort import onnxruntime

Numbered: TypeAlias = dict[int, tuple[str, dict[str, str]]]
"""Each device's description and provider options, by its index."""


def ep_devices(ort_name: str) -> list[Any]:
    return [device for device in onnxruntime().get_ep_devices() if device.ep_name.lower() == ort_name.lower()]


def describe_device(ep_device: Any) -> str:
    found = ep_device.device
    return found.metadata.get("Description") or f"{found.vendor} {found.type.name} {found.device_id:#06x}".strip()


def one_device(ort_name: str, wanted_index: int | None) -> Numbered:
    """For a provider that chooses its device itself."""
    return {0: (next(map(describe_device, ep_devices(ort_name)), ort_name), {})}


def devices_by_id(ort_name: str, wanted_index: int | None) -> Numbered:
    """For a provider that takes a `device_id`."""
    descriptions = {
        int(found.ep_options.get("device_id", position)): describe_device(found)
        for position, found in enumerate(ep_devices(ort_name))
    }
    # Where the build lists no devices, only opening a session tells whether an index exists.
    descriptions = descriptions or {wanted_index or 0: ort_name}
    return {index: (text, {"device_id": str(index)}) for index, text in sorted(descriptions.items())}
