"""AMD GPUs, through MIGraphX or the ROCm provider that it replaced."""

from onnxferry.providers.base import Candidate, Provider, swap_runtime_hint
from onnxferry.providers.devices import devices_by_id
from onnxferry.providers.engines.compile_cache import compile_cache
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList


def _providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    device, folder = candidate.device, compile_cache(candidate, batch_size)
    # AMD's plugin may come under either name. It and the built-in provider refuse each other's option.
    if device.plugin_version is not None or device.ort_name == "AMDGPUExecutionProvider":
        options = {"cache_dir": folder}
    else:
        options = {"migraphx_model_cache_dir": folder} if device.ort_name == "MIGraphXExecutionProvider" else {}
    return [(device.ort_name, {**device.options, **options})]


PROVIDER = Provider(
    "migraphx",
    ("MIGraphXExecutionProvider", "AMDGPUExecutionProvider", "ROCMExecutionProvider"),
    f"It needs an AMD GPU, ROCm and the MIGraphX build: {swap_runtime_hint('migraphx')}.",
    opener(_providers, fixes_shapes=True),
    aliases=("rocm",),
    built_in_devices=devices_by_id,
    from_windows_ml=True,
    claims_gpu=True,
    compiles=True,
)
