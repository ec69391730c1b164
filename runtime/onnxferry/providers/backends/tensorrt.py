"""NVIDIA's TensorRT, and TensorRT RTX through Windows ML."""

from onnxferry.providers.backends.cuda import cuda_providers
from onnxferry.providers.base import Candidate, Provider, swap_runtime_hint
from onnxferry.providers.devices import devices_by_id
from onnxferry.providers.engines.compile_cache import compile_cache
from onnxferry.providers.engines.fixed_batch import opener
from onnxferry.providers.engines.sessions import ProviderList


def _providers(candidate: Candidate, batch_size: int | None) -> ProviderList:
    device, folder = candidate.device, compile_cache(candidate, batch_size)
    if device.ort_name != "TensorrtExecutionProvider":  # TensorRT RTX shares none of these options.
        return [(device.ort_name, {**device.options, "nv_runtime_cache_path": folder})]
    options = {
        "trt_fp16_enable": str(candidate.precision == "fp16"),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": folder,
    }
    return [(device.ort_name, {**device.options, **options}), *cuda_providers(candidate)]


PROVIDER = Provider(
    "tensorrt",
    ("TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider"),
    f"It needs an NVIDIA GPU, NVIDIA's TensorRT libraries and the CUDA build: {swap_runtime_hint('cuda')}.",
    opener(_providers, fixes_shapes=True),
    built_in_devices=devices_by_id,
    from_windows_ml=True,
    claims_gpu=True,
    compiles=True,
)
