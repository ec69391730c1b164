"""NVIDIA's TensorRT, and TensorRT RTX through Windows ML."""

from onnxferry.providers.backends.cuda import cuda_providers
from onnxferry.providers.base import COMPILE_TIMEOUT, Candidate, Provider, swap_runtime_hint
from onnxferry.providers.devices import devices_by_id
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList, compile_cache, plain_providers


def _providers(candidate: Candidate) -> ProviderList:
    device = candidate.device
    if device.ort_name != "TensorrtExecutionProvider":  # TensorRT RTX shares none of these options.
        return plain_providers(candidate)
    options = {
        "trt_fp16_enable": str(candidate.precision == "fp16"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(compile_cache(candidate)),
    }
    return [(device.ort_name, {**device.options, **options}), *cuda_providers(candidate)]


PROVIDER = Provider(
    "tensorrt",
    ("TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"),
    f"It needs an NVIDIA GPU, NVIDIA's TensorRT libraries and the CUDA build: {swap_runtime_hint('cuda')}.",
    opener(_providers),
    built_in_devices=devices_by_id,
    from_windows_ml=True,
    claims_gpu=True,
    timeout=COMPILE_TIMEOUT,
)
