"""The ways of running a model that a benchmark compares. Each opens in a process of its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxferry import Classifier, Preprocessing
from onnxferry.arrays import Pixels
from onnxferry.model_files import Model, ModelFile
from onnxferry.ort import CPU_PROVIDER, onnxruntime


@dataclass(frozen=True)
class Runner:
    run: Callable[[Any], Any]
    """The code that is timed: a host array in, host scores out."""
    prepare: Callable[[Pixels], Any] = np.asarray
    """From pixels to what `run` takes. It is not timed, which favours the contenders that want floats."""
    compiles_each_size: bool = False
    oversubscribes: bool = False
    """Whether it means to run more threads or processes than CPUs, so that waiting for one shows no disturbance."""


@dataclass(frozen=True)
class Contender:
    name: str
    device: str
    precision: str
    open: Callable[[], Runner] = field(repr=False)
    """Must survive pickling."""
    file_bytes: int | None = None
    ours: bool = False
    default: bool = False
    """Whether it is what a `Classifier` with default settings runs."""
    boundary: float = 0.0
    """For a model with one output, the score above which it means the second class."""


def open_ours(file: ModelFile, provider: str, threads: int) -> Runner:
    return Runner(Classifier(Model((file,)), provider, threads=threads).logits)


def open_onnxruntime(
    content: bytes, preprocessing: Preprocessing, threads: int, provider: str = CPU_PROVIDER
) -> Runner:
    """ONNX Runtime as it comes, told only how many cores it has."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(content, options, [provider], enable_fallback=False)
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} did not attach")
    name = session.get_inputs()[0].name
    return Runner(lambda batch: session.run(None, {name: batch})[0], preprocessing.normalise)
