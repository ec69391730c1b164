"""Any GPU with a Vulkan, Metal or DirectX 12 driver, through a plugin."""

from onnxferry.errors import install_hint
from onnxferry.providers.base import Provider
from onnxferry.providers.engines.fixed_batch import opener

PROVIDER = Provider(
    "webgpu",
    ("WebGpuExecutionProvider",),
    f"It needs a GPU with a current driver (on Linux, Vulkan), and its plugin: {install_hint('webgpu')}.",
    opener(),
    plugin_package="onnxruntime_ep_webgpu",
)
