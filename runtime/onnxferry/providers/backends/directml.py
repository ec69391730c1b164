"""Any DirectX 12 GPU, on Windows."""

from typing import Any

from onnxferry.providers.base import Provider, swap_runtime_hint
from onnxferry.providers.devices import devices_by_id
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.system.ort import onnxruntime


def _configure(options: Any) -> None:
    """DirectML requires both."""
    options.enable_mem_pattern = False
    options.execution_mode = onnxruntime().ExecutionMode.ORT_SEQUENTIAL


PROVIDER = Provider(
    "directml",
    ("DmlExecutionProvider",),
    f"It needs Windows, a DirectX 12 GPU and the DirectML build: {swap_runtime_hint('directml')}.",
    opener(configure=_configure),
    built_in_devices=devices_by_id,
)
