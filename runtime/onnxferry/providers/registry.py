"""The table of providers. To add one, add its row here."""

import re

from onnxferry.errors import SettingError, install_hint, require_choice
from onnxferry.ort import CPU_PROVIDER
from onnxferry.providers import cpu, cuda, ryzen_ai
from onnxferry.providers.base import Provider
from onnxferry.providers.fixed_batch import opener

GPU_KINDS = ("fp16", "fp32")
_COMPILE_TIMEOUT = 900.0


def _swap_runtime(extra: str) -> str:
    return f"uninstall this ONNX Runtime and {install_hint(extra)}"


_ROWS = (
    Provider(
        "cpu",
        (CPU_PROVIDER,),
        ("int8", "fp32"),
        "Upgrade ONNX Runtime, or export the model again.",
        cpu.open_engine,
        modes=cpu.modes,
    ),
    Provider(
        "cuda",
        ("CUDAExecutionProvider",),
        GPU_KINDS,
        f"It needs an NVIDIA GPU, a current driver and the CUDA build: {_swap_runtime('cuda')}.",
        cuda.open_engine,
        modes=lambda threads: (cuda.GRAPHS, cuda.PLAIN),
    ),
    Provider(
        "tensorrt",
        ("TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"),
        GPU_KINDS,
        f"It needs an NVIDIA GPU, NVIDIA's TensorRT libraries and the CUDA build: {_swap_runtime('cuda')}.",
        opener(cuda.tensorrt_providers),
        from_windows_ml=True,
        timeout=_COMPILE_TIMEOUT,
    ),
    Provider(
        "migraphx",
        ("MIGraphXExecutionProvider", "AMDGPUExecutionProvider", "ROCMExecutionProvider"),
        GPU_KINDS,
        f"It needs an AMD GPU, ROCm and the MIGraphX build: {_swap_runtime('migraphx')}.",
        opener(cache_options={"MIGraphXExecutionProvider": "migraphx_model_cache_dir"}),
        from_windows_ml=True,
        timeout=_COMPILE_TIMEOUT,
    ),
    Provider(
        "directml",
        ("DmlExecutionProvider",),
        GPU_KINDS,
        f"It needs Windows, a DirectX 12 GPU and the DirectML build: {_swap_runtime('directml')}.",
        opener(),
    ),
    Provider(
        "npu",
        ("VitisAIExecutionProvider",),
        ("npu", "fp32"),
        "It needs a Ryzen AI PC with a current NPU driver, and either AMD's Ryzen AI environment or "
        f"Windows ML: {_swap_runtime('windowsml')}, then run `onnxferry providers --install`.",
        ryzen_ai.open_engine,
        identify=ryzen_ai.identify,
        from_windows_ml=True,
        timeout=_COMPILE_TIMEOUT,
        tolerance=0.1,  # It compiles fp32 to bf16.
    ),
    Provider(
        "openvino",
        ("OpenVINOExecutionProvider",),
        GPU_KINDS,
        "It needs Intel hardware and its plugin: run `pip install onnxruntime-ep-openvino`.",
        opener(),
        plugin_package="onnxruntime_ep_openvino",
        from_windows_ml=True,
        tolerance=0.05,  # Intel's GPUs and NPUs compute in fp16.
    ),
    Provider(
        "coreml",
        ("CoreMLExecutionProvider",),
        GPU_KINDS,
        "It needs macOS 12 or later, where the cpu extra includes it.",
        opener(options={"ModelFormat": "MLProgram", "MLComputeUnits": "ALL", "RequireStaticInputShapes": "1"}),
        tolerance=0.05,  # The Neural Engine computes in fp16.
    ),
    Provider(
        "webgpu",
        ("WebGpuExecutionProvider",),
        GPU_KINDS,
        f"It needs a GPU with a current driver (on Linux, Vulkan), and its plugin: {install_hint('webgpu')}.",
        opener(),
        plugin_package="onnxruntime_ep_webgpu",
    ),
)

PROVIDERS = {row.name: row for row in _ROWS}
_ALIASES = {"rocm": "migraphx"}


def parse_provider(text: str) -> tuple[Provider, int | None]:
    """Split a name such as `cuda:1` into its provider and device index."""
    match = re.fullmatch(r"([a-z]+)(?::([0-9]{1,4}))?", text.strip().lower()) if isinstance(text, str) else None
    if match is None or match[1] == "auto":
        raise SettingError(f"Unknown provider {text!r}; give auto alone, or names such as cpu or cuda:1.")
    require_choice("provider", match[1], ["auto", *PROVIDERS, *_ALIASES])
    return PROVIDERS[_ALIASES.get(match[1], match[1])], int(match[2]) if match[2] else None
