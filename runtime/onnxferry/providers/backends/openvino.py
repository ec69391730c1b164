"""Intel's GPUs, NPUs and CPUs."""

from dataclasses import replace
from typing import Any

from onnxferry.model.variants import OPENVINO_CPU
from onnxferry.providers.base import Candidate, Device, Provider
from onnxferry.providers.devices import Numbered, ep_devices
from onnxferry.providers.engines.compile_cache import compile_cache
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList
from onnxferry.system.ort import onnxruntime

_DEVICE_TYPES = ("GPU", "NPU", "CPU")


def _devices(ort_name: str, wanted_index: int | None) -> Numbered:
    return {index: (f"Intel {kind}", {"device_type": kind}) for index, kind in enumerate(_DEVICE_TYPES)}


def _identify(device: Device) -> Device:
    kind = device.options.get("device_type") or ep_devices(device.ort_name)[device.plugin_position].device.type.name
    return replace(device, hardware=OPENVINO_CPU) if kind == "CPU" else device


def _providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    device = candidate.device
    return [(device.ort_name, {**device.options, "cache_dir": compile_cache(candidate, batch_size)})]


def _configure(options: Any) -> None:
    """OpenVINO optimises the graph itself, and needs Quantize nodes that ONNX Runtime would drop."""
    options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL


PROVIDER = Provider(
    "openvino",
    ("OpenVINOExecutionProvider",),
    "It needs Intel hardware and its plugin: run `pip install onnxruntime-ep-openvino`.",
    opener(_providers, _configure),
    built_in_devices=_devices,
    plugin_package="onnxruntime_ep_openvino",
    from_windows_ml=True,
    identify=_identify,
    tolerance=0.05,  # Intel's GPUs and NPUs compute in fp16.
)
