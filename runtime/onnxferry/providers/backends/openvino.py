"""Intel's GPUs, NPUs and CPUs."""

from onnxferry.providers.base import Provider
from onnxferry.providers.devices import Numbered
from onnxferry.providers.engines.fixed_batch import opener

_DEVICE_TYPES = ("GPU", "NPU", "CPU")


def _devices(ort_name: str, wanted_index: int | None) -> Numbered:
    return {index: (f"Intel {kind}", {"device_type": kind}) for index, kind in enumerate(_DEVICE_TYPES)}


PROVIDER = Provider(
    "openvino",
    ("OpenVINOExecutionProvider",),
    "It needs Intel hardware and its plugin: run `pip install onnxruntime-ep-openvino`.",
    opener(),
    built_in_devices=_devices,
    plugin_package="onnxruntime_ep_openvino",
    from_windows_ml=True,
    tolerance=0.05,  # Intel's GPUs and NPUs compute in fp16.
)
