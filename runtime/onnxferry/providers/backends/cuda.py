"""NVIDIA GPUs: CUDA graphs over a few batch sizes, or else plain sessions."""

import io
from contextlib import redirect_stdout
from functools import cache

from onnxferry.providers.base import Candidate, Engine, Provider, swap_runtime_hint
from onnxferry.providers.devices import devices_by_id
from onnxferry.providers.engines.cuda_graphs import CudaGraphEngine
from onnxferry.providers.engines.fixed_batch import FixedBatchEngine
from onnxferry.providers.engines.sessions import ProviderList
from onnxferry.system.ort import onnxruntime

CUDA_PROVIDER = "CUDAExecutionProvider"

GRAPHS = "CUDA graphs"
PLAIN = "no graphs"  # Graphs need every node on the GPU, which some models do not allow.

_SIZE_OF_A_BATCH = 64 * 224 * 224


@cache
def load_cuda_libraries() -> None:
    """Without torch in the process, nothing else loads CUDA from NVIDIA's Python packages."""
    with redirect_stdout(io.StringIO()):
        onnxruntime().preload_dlls()


def cuda_providers(candidate: Candidate, batch_size: int | None = None) -> ProviderList:
    load_cuda_libraries()
    options = {"use_tf32": "0"}  # TF32 would round an fp32 file to a precision that no gate has seen.
    if candidate.file.variant.kind == "fp16":
        options["prefer_nhwc"] = "1"
    if candidate.mode == GRAPHS:
        options["enable_cuda_graph"] = "1"
    return [(CUDA_PROVIDER, {**candidate.device.options, **options})]


def _open(candidate: Candidate, record_placement: bool) -> Engine:
    largest = min(4096, max(1, _SIZE_OF_A_BATCH // candidate.file.signature.row_size))
    if candidate.mode == PLAIN:
        return FixedBatchEngine(candidate, cuda_providers, tuple(sorted({1, largest})), record_placement)
    sizes = tuple(sorted({max(1, largest // 4**step) for step in range(4)} | {1}))
    return CudaGraphEngine(candidate, cuda_providers(candidate), sizes, record_placement)


PROVIDER = Provider(
    "cuda",
    (CUDA_PROVIDER,),
    f"It needs an NVIDIA GPU, a current driver and the CUDA build: {swap_runtime_hint('cuda')}.",
    _open,
    built_in_devices=devices_by_id,
    modes=lambda signature, threads: (GRAPHS, PLAIN) if signature.batch_axis else (PLAIN,),
    claims_gpu=True,
)
