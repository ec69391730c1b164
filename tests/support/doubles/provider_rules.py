"""What each real provider does with its options and its cache, by its source or its maker's documents."""

import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

from onnxruntime.capi.onnxruntime_pybind11_state import Fail

# ONNX Runtime's *_execution_provider_info.cc and coreml_provider_factory.h, and AMD's modelrun.rst.
OPTIONS = {
    "CUDAExecutionProvider": "device_id use_tf32 prefer_nhwc enable_cuda_graph cudnn_conv_algo_search",
    "DmlExecutionProvider": "device_id performance_preference device_filter disable_metacommands",
    "TensorrtExecutionProvider": "device_id trt_fp16_enable trt_engine_cache_enable trt_engine_cache_path",
    "NvTensorRtRtxExecutionProvider": "device_id nv_runtime_cache_path enable_cuda_graph",
    "MIGraphXExecutionProvider": "device_id migraphx_fp16_enable migraphx_model_cache_dir",
    "ROCMExecutionProvider": "device_id",
    "OpenVINOExecutionProvider": "device_type cache_dir load_config",
    "CoreMLExecutionProvider": "ModelFormat MLComputeUnits RequireStaticInputShapes ModelCacheDirectory",
    "VitisAIExecutionProvider": "target xclbin cache_dir cache_key enable_cache_file_io_in_mem xlnx_enable_py3_round",
}
AMD_GPU_PLUGIN = "device_id cache_dir disable_caching force_recompile exhaustive_tune"  # gpu_options.h
CACHE_OPTIONS = (
    *("trt_engine_cache_path", "nv_runtime_cache_path", "migraphx_model_cache_dir", "ModelCacheDirectory"),
    "cache_dir",
)


def check_options(name, options, by_plugin):
    is_amd_plugin = name == "AMDGPUExecutionProvider" or (by_plugin and name == "MIGraphXExecutionProvider")
    for option in options.keys() - (AMD_GPU_PLUGIN if is_amd_plugin else OPTIONS[name]).split():
        raise Fail(f'Unknown provider option: "{option}".')


def compile_model(name, options, batch, given, record):
    """Loads what the cache holds, if anything. It knows a model by its names, so not by its shapes."""
    folder = next((options[key] for key in CACHE_OPTIONS if key in options), None)
    engine = folder and Path(folder, options.get("cache_key", ""), "context.json")
    if engine and engine.exists():
        if engine.read_text() == "failed":
            raise Fail("Failed to load the compiled model")
        if name in ("TensorrtExecutionProvider", "CoreMLExecutionProvider") and engine.read_text() != str(batch):
            raise Fail(f"Static dimension mismatch while setting input shape: {engine.read_text()}")
        return
    record(compiled=options.get("target"))
    if engine:
        engine.parent.mkdir(exist_ok=True)
        engine.write_text("failed")  # VitisAI writes this file however the compile ends.
    if given.get("fault") == "compile fails":
        raise Fail("The compiler failed")
    if given.get("held"):
        _wait_in_a_compiler(Path(given["folder"], "go"), record)
    if engine:
        engine.write_text(str(batch))


def _wait_in_a_compiler(signal, record):
    helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    record(helper=helper.pid)
    deadline = time.monotonic() + 120
    while not signal.exists() and time.monotonic() < deadline:
        time.sleep(0.02)


def npu_takes(content, options, library):
    """An explicit target is an integer compiler. The bf16 one passes its own path to tools, with no quotes."""
    Path("original-info-signature.txt").write_text(str(zlib.crc32(content)))
    Path("original-model-signature.txt").write_text(str(os.getpid()))
    is_quantized = b"QuantizeLinear" in content
    if not is_quantized and "WindowsApps" in library:
        raise Fail("FlexML failed to compile")
    return is_quantized or options.get("target", "VAIML") == "VAIML"
