"""ONNX Runtime as it comes, told only how many cores it has."""

from onnxferry.image.preprocessing import Preprocessing
from onnxferry.system.ort import CPU_PROVIDER, onnxruntime
from onnxferry_bench.backends.base import Runner


def open_onnxruntime(
    content: bytes, preprocessing: Preprocessing, threads: int, provider: str = CPU_PROVIDER
) -> Runner:
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(content, options, [provider], enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not attach")
    name = session.get_inputs()[0].name
    return Runner(lambda batch: session.run(None, {name: batch})[0], preprocessing.normalise)
