"""Time an ONNX classifier from elsewhere, as it is, on each provider."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from onnxferry.arrays import Pixels, with_rows
from onnxferry.errors import ModelError, SettingError
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.onnx_file import ExternalFile
from onnxferry.model.plain_onnx import PlainOnnx
from onnxferry.model.probes import probe_images
from onnxferry.providers.base import Candidate
from onnxferry.providers.request import Request
from onnxferry.session import Session
from onnxferry.system.machine import describe_machine
from onnxferry.system.progress import Progress
from onnxferry_bench.backends.base import Backend, Runner
from onnxferry_bench.backends.ours import verified_backends
from onnxferry_bench.comparison import checked_batch_sizes
from onnxferry_bench.harness.benchmark import run_benchmark
from onnxferry_bench.results import Comparison


def compare_plain(path: Path, provider: str, batch_sizes: Sequence[int], progress: Progress) -> Comparison:
    plain = PlainOnnx.read(path)
    if plain.size is None:
        raise ModelError(f"{path} leaves its image size free: export it with --size first.")
    if plain.batch and set(batch_sizes) - {plain.batch}:
        raise SettingError(f"{path} fixes its batch size at {plain.batch}; `onnxferry export` can free it.")
    # Any pixels will do for timing.
    preprocessing = Preprocessing(plain.size, plain.channels, std=[1 / 255 if plain.dtype == "uint8" else 1])
    sizes = checked_batch_sizes([plain.batch] if plain.batch else batch_sizes, preprocessing.shape)
    images, prepare = probe_images(preprocessing.shape), partial(_as_input, plain, preprocessing)
    example = {plain.input_name: prepare(with_rows(images, plain.batch or len(images)))}
    file = ExternalFile.checked_on(path.name, plain.content, example)

    def backend_for(candidate: Candidate, name: str) -> Backend:
        return Backend(
            path.name, candidate.device.name, plain.dtype, partial(_open, file, name, prepare), len(plain.content)
        )

    progress("Checking providers", 0, 0)
    backends, left_out = verified_backends([file], provider, backend_for)
    results, dropped = run_benchmark(backends, images, sizes, (), None, progress)
    return Comparison(results, sizes, 0, left_out + dropped, describe_machine())


def _as_input(plain: PlainOnnx, preprocessing: Preprocessing, pixels: Pixels) -> NDArray[Any]:
    return plain.arrange(preprocessing.normalise(pixels))


def _open(file: ExternalFile, provider: str, prepare: Callable[[Pixels], NDArray[Any]]) -> Runner:
    session, (name,) = Session([file], Request.of(provider)), file.signature.inputs
    return Runner(session.run, lambda pixels: {name: prepare(pixels)})
