"""ONNX Runtime as it comes, told only how many cores it has."""

from onnxferry.image.preprocessing import Preprocessing
from onnxferry.providers.backends.cuda import CUDA_PROVIDER, load_cuda_libraries
from onnxferry.system.ort import CPU_PROVIDER, onnxruntime
from onnxferry_bench.backends.base import Runner


def open_onnxruntime(content: bytes, preprocessing: Preprocessing, threads: int, device: str = "cpu") -> Runner:
    """`device` is `cpu` or `cuda:N`."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    provider, settings = CPU_PROVIDER, {}
    if device != "cpu":
        load_cuda_libraries()
        provider, settings = CUDA_PROVIDER, {"device_id": device.partition(":")[2]}
    session = ort.InferenceSession(content, options, [(provider, settings)], enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not attach")
    name = session.get_inputs()[0].name
    return Runner(lambda batch: session.run(None, {name: batch})[0], preprocessing.normalise)
