"""The class that an app embeds."""

import ctypes
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from onnxferry.arrays import UINT8, Floats, Pixels
from onnxferry.cpus import usable_cpus
from onnxferry.errors import ImageError, InstallError, OnnxFerryError, ProviderError, SettingError
from onnxferry.images import ImageSource
from onnxferry.metadata import ModelInfo
from onnxferry.model_files import Model, read_model
from onnxferry.parallel import chunked, map_ahead
from onnxferry.prediction import Failure, Prediction, Scores
from onnxferry.preprocessing import Preprocessing
from onnxferry.providers.base import Candidate
from onnxferry.providers.selection import Choice, Request, choose, provider_names
from onnxferry.providers.trial import describe_failure
from onnxferry.storage import StrPath, cache_folder

_IMAGES_PER_TASK = 8

_log = logging.getLogger(__name__)


class Classifier:
    """An exported model on the best device that gives its expected answers. Threads may share one.

    Args:
        model: a model folder, one `.onnx` file from it, or that file's bytes.
        provider: `auto`, a name such as `cpu`, `npu` or `cuda:1`, or a list of names to try in order.
        precision: `auto`, `fp32`, `fp16` or `int8`.
        goal: `latency`, `throughput`, or `efficiency`, which takes a working NPU first.
        threads: how many CPU threads to use; by default, as many as the process may.
        cache_dir: where verdicts and compiled models are kept.
        probe_timeout: the seconds that an accelerator gets to compile the model and prove itself.
    """

    def __init__(
        self,
        model: StrPath | bytes | Model,
        provider: str | Sequence[str] = "auto",
        precision: str = "auto",
        goal: str = "latency",
        threads: int | None = None,
        *,
        cache_dir: StrPath | None = None,
        probe_timeout: float | None = None,
    ) -> None:
        request = Request(
            provider_names(provider),
            precision,
            goal,
            usable_cpus() if threads is None else threads,
            Path(cache_dir or cache_folder()).absolute(),
            probe_timeout,
        )
        self._model = model if isinstance(model, Model) else read_model(model)
        self._request = request
        self._shape = self._model.info.preprocessing.shape
        self._apply = self._model.info.preprocessing.apply
        self._lock = threading.Lock()
        self._closed = False
        self._choice: Choice | None = choose(self._model, request)
        _instances.add(self)

    @property
    def model(self) -> Model:
        """The files that it was opened with."""
        return self._model

    @property
    def labels(self) -> list[str]:
        return list(self._model.info.labels)

    @property
    def preprocessing(self) -> Preprocessing:
        return self._model.info.preprocessing

    @property
    def provider(self) -> str:
        """The device that runs the model, such as `cpu` or `cuda:1`."""
        return self._chosen().candidate.device.name

    @property
    def precision(self) -> str:
        return self._chosen().candidate.precision

    @property
    def info(self) -> ModelInfo:
        """The metadata of the file that runs."""
        return self._chosen().candidate.file.info

    def explain(self) -> str:
        """What runs the model, and the verdict on every candidate."""
        choice = self._chosen()
        candidate = choice.candidate
        lines = [f"Running {candidate.file.name} on {candidate.device.name} ({candidate.device.description})."]
        lines += [f"{'*' if each.candidate is candidate else '-'} {each}" for each in choice.verdicts]
        return "\n".join(lines + [f"- Ignored: {reason}" for reason in self._model.ignored])

    def logits(self, batch: Pixels) -> Floats:
        """Run uint8 [N, H, W, C] pixels, already at the model's size, to float32 [N, classes]."""
        self._check(batch, "logits")
        return self._run(batch)[0] if len(batch) else self._no_logits()

    def score(self, batch: Pixels, *, alone: bool = False) -> Scores:
        """As `logits`, with what ran this very batch. `alone` keeps to the calling thread, as `predict_batch` does."""
        self._check(batch, "score")
        logits, choice = self._run(batch, alone) if len(batch) else (self._no_logits(), self._chosen())
        ran = choice.candidate
        return Scores(logits, ran.device.name, ran.precision, ran.file.info)

    def predict(self, image: ImageSource) -> Prediction:
        """Classify a path, bytes, a binary file, a Pillow image, or an RGB or grey uint8 array."""
        logits, choice = self._run(self._apply(image)[None])
        return Prediction(image, logits[0], choice.candidate.file.info)

    def predict_many(self, images: Iterable[ImageSource]) -> Iterator[Prediction | Failure]:
        """Classify lazily and in order, reading a few images a thread ahead. A bad one yields a Failure."""
        if isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
            raise SettingError("predict_many takes a list or iterator of images; for one image, use predict.")
        threads, count = self._request.threads, len(images) if isinstance(images, Sized) else sys.maxsize
        # A short list still uses every core: one image through the pool, and a few with a thread each.
        size, work = min(_IMAGES_PER_TASK, -(-count // threads)), partial(self._predict_task, alone=count > 1)
        tasks = chunked(((image, self._reader(image)) for image in images), size)
        return (result for done in map_ahead(work, tasks, threads) for result in done)

    def predict_batch(self, images: Iterable[ImageSource]) -> list[Prediction | Failure]:
        """Classify a few images together on the calling thread alone, for an app with a pool of its own."""
        return self._predict_task([(image, partial(self._pixels, image)) for image in images])

    def close(self) -> None:
        """Release the sessions and their threads."""
        with self._lock:
            self._closed, self._choice = True, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        # The receiving machine chooses its own device, and has its own cache folder unless one was given.
        asked = self._request
        cache_dir = None if asked.cache_dir == cache_folder().absolute() else asked.cache_dir
        reopen = partial(Classifier, cache_dir=cache_dir, probe_timeout=asked.probe_timeout)
        return reopen, (self._model, asked.providers or "auto", asked.precision, asked.goal, asked.threads)

    def _check(self, batch: Pixels, method: str) -> None:
        if not isinstance(batch, np.ndarray) or batch.dtype != UINT8 or batch.shape[1:] != self._shape:
            found = f"{batch.dtype} {list(batch.shape)}" if isinstance(batch, np.ndarray) else type(batch).__name__
            raise ImageError(f"{method} wants a uint8 array shaped [N, {str(self._shape)[1:-1]}], not {found}.")

    def _no_logits(self) -> Floats:
        return np.empty((0, len(self._model.info.labels)), np.float32)

    def _reader(self, image: ImageSource) -> Callable[[], Pixels | OnnxFerryError]:
        """A worker's way to the pixels. What the caller's iterator may close or overwrite is taken now."""
        if isinstance(image, Image.Image) or hasattr(image, "read"):
            pixels = self._pixels(image)
            return lambda: pixels
        return partial(self._pixels, image.copy() if isinstance(image, np.ndarray) else image)

    def _pixels(self, image: ImageSource) -> Pixels | OnnxFerryError:
        try:
            return self._apply(image)
        except (ImageError, InstallError) as error:
            return error

    def _predict_task(
        self, task: list[tuple[ImageSource, Callable[[], Pixels | OnnxFerryError]]], alone: bool = True
    ) -> list[Prediction | Failure]:
        decoded = [read() for _, read in task]
        readable = [pixels for pixels in decoded if isinstance(pixels, np.ndarray)]
        if readable:
            logits, choice = self._run(np.stack(readable), alone)
            rows = iter(logits)
        return [
            Failure(source, pixels)
            if isinstance(pixels, OnnxFerryError)
            else Prediction(source, next(rows), choice.candidate.file.info)
            for (source, _), pixels in zip(task, decoded, strict=True)
        ]

    def _run(self, batch: Pixels, alone: bool = False, failed: Sequence[Candidate] = ()) -> tuple[Floats, Choice]:
        choice = self._choice or self._chosen()
        try:
            return (choice.engine.run_alone(batch) if alone else choice.engine.run(batch)), choice
        except Exception as error:  # ONNX Runtime's errors derive from Exception alone.
            self._replace(choice, error, failed)
        return self._run(batch, alone, (*failed, choice.candidate))

    def _replace(self, lost: Choice, error: Exception, failed: Sequence[Candidate]) -> None:
        """Choose again after a device fails. It gets one more chance, as it may only have slept."""
        name = lost.candidate.device.name
        problem = f"{name} failed while running the model: {describe_failure(error)}"
        if name == "cpu":
            raise ProviderError(f"{problem}.") from error
        with self._lock:
            if len(self._request.providers) == 1:
                self._choice = None
                raise ProviderError(f"{problem}. The next call opens it again.") from error
            if self._choice is lost:
                self._choice = None
                avoid = [*failed, lost.candidate] if lost.candidate in failed else ()
                self._choice = choose(self._model, self._request, avoid)
                _log.warning("%s. Now using %s.", problem, self._choice.candidate.device.name)

    def _chosen(self) -> Choice:
        with self._lock:
            if self._closed:
                raise SettingError("This Classifier is closed.")
            self._choice = self._choice or choose(self._model, self._request)
            return self._choice


_instances: "weakref.WeakSet[Classifier]" = weakref.WeakSet()


def _reopen_after_fork() -> None:
    for classifier in _instances:
        # A session's threads do not survive a fork, and freeing it would wait for them for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(classifier._choice))
        classifier._choice, classifier._lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_after_fork)
