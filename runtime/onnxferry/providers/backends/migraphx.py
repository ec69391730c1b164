"""AMD GPUs, through MIGraphX or the ROCm provider that it replaced."""

from onnxferry.providers.base import COMPILE_TIMEOUT, Candidate, Provider, swap_runtime_hint
from onnxferry.providers.devices import devices_by_id
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList, compile_cache, plain_providers


def _providers(candidate: Candidate) -> ProviderList:
    ((name, options),) = plain_providers(candidate)
    if name == "MIGraphXExecutionProvider":
        options["migraphx_model_cache_dir"] = str(compile_cache(candidate))
    return [(name, options)]


PROVIDER = Provider(
    "migraphx",
    ("MIGraphXExecutionProvider", "AMDGPUExecutionProvider", "ROCMExecutionProvider"),
    f"It needs an AMD GPU, ROCm and the MIGraphX build: {swap_runtime_hint('migraphx')}.",
    opener(_providers),
    aliases=("rocm",),
    built_in_devices=devices_by_id,
    from_windows_ml=True,
    claims_gpu=True,
    timeout=COMPILE_TIMEOUT,
)
