"""Intel's GPUs, NPUs and CPUs."""

from onnxferry.providers.base import Candidate, Provider
from onnxferry.providers.devices import Numbered
from onnxferry.providers.engines.compile_cache import compile_cache
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList

_DEVICE_TYPES = ("GPU", "NPU", "CPU")


def _devices(ort_name: str, wanted_index: int | None) -> Numbered:
    return {index: (f"Intel {kind}", {"device_type": kind}) for index, kind in enumerate(_DEVICE_TYPES)}


def _providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    device = candidate.device
    return [(device.ort_name, {**device.options, "cache_dir": compile_cache(candidate, batch_size)})]


PROVIDER = Provider(
    "openvino",
    ("OpenVINOExecutionProvider",),
    "It needs Intel hardware and its plugin: run `pip install onnxruntime-ep-openvino`.",
    opener(_providers),
    built_in_devices=_devices,
    plugin_package="onnxruntime_ep_openvino",
    from_windows_ml=True,
    tolerance=0.05,  # Intel's GPUs and NPUs compute in fp16.
)
