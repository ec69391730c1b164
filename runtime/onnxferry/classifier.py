"""The class that an app embeds."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import partial
from typing import Any, Self, cast

import numpy as np
from PIL import Image

from onnxferry.arrays import UINT8, Floats, Pixels, Tensors
from onnxferry.embedder import Embedder
from onnxferry.errors import ImageError, InstallError, OnnxFerryError, SettingError
from onnxferry.image.decoding import ImageSource
from onnxferry.image.preprocessing import Preprocessing
from onnxferry.model.embedding_file import unit_length
from onnxferry.model.folder import ExportedModel, ModelFile, read_model
from onnxferry.model.metadata import ModelInfo
from onnxferry.prediction import Failure, Prediction, Scores
from onnxferry.providers.request import Request
from onnxferry.session import Session
from onnxferry.system.parallel import chunked, map_ahead
from onnxferry.system.progress import Progress
from onnxferry.system.storage import StrPath

_IMAGES_PER_TASK = 8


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
        wait: False answers at once on the CPU, and moves to a better device when one has passed its check.
        progress: hears of each step in the choice of a device.
    """

    def __init__(
        self,
        model: StrPath | bytes | ExportedModel,
        provider: str | Sequence[str] = "auto",
        precision: str = "auto",
        goal: str = "latency",
        threads: int | None = None,
        *,
        cache_dir: StrPath | None = None,
        probe_timeout: float | None = None,
        wait: bool = True,
        progress: Progress | None = None,
    ) -> None:
        options = Request.of(provider, precision, goal, threads, cache_dir, probe_timeout).as_options()
        self._model, self._waits = read_model(model), wait
        self._shape = self._model.info.preprocessing.shape
        self._apply = self._model.info.preprocessing.apply
        self._session = Session(self._model.files, **options, wait=wait, progress=progress)
        self._dispatch: Callable[..., tuple[Tensors, Any]] = self._session.dispatch  # Its files are our ModelFiles.
        self._embedder = Embedder(self._model, options, wait)

    @property
    def model(self) -> ExportedModel:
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
        """The device that runs the model, such as `cpu` or `cuda:1`, or `pending` while calls would wait for one."""
        return self._session.provider

    @property
    def precision(self) -> str:
        return self._session.precision

    @property
    def info(self) -> ModelInfo:
        """The metadata of the file that runs."""
        return cast(ModelFile, self._session.candidate.file).info

    def explain(self) -> str:
        """What runs the model, and the verdict on every candidate."""
        return "\n".join([self._session.explain(), *(f"- Ignored: {reason}" for reason in self._model.ignored)])

    def logits(self, batch: Pixels) -> Floats:
        """Run uint8 [N, H, W, C] pixels, already at the model's size, to float32 [N, classes]."""
        self._check(batch, "logits")
        return self._dispatch((batch,))[0][0] if len(batch) else self._no_logits()

    def score(self, batch: Pixels, *, alone: bool = False) -> Scores:
        """As `logits`, with what ran this very batch. `alone` keeps to the calling thread, as `predict_batch` does."""
        self._check(batch, "score")
        (logits,), ran = (
            self._dispatch((batch,), alone) if len(batch) else ((self._no_logits(),), self._session.candidate)
        )
        return Scores(logits, ran.device.name, ran.precision, cast(ModelFile, ran.file).info)

    def predict(self, image: ImageSource, *, channel_order: str = "rgb") -> Prediction:
        """Classify a path, bytes, a binary file, a Pillow image or a uint8 array. For OpenCV's, the order is `bgr`."""
        (logits,), ran = self._dispatch((self._apply(image, channel_order)[None],))
        return Prediction(image, logits[0], ran.file.info)

    def predict_many(
        self, images: Iterable[ImageSource], *, channel_order: str = "rgb"
    ) -> Iterator[Prediction | Failure]:
        """Classify lazily and in order, reading a few images a thread ahead. A bad one yields a Failure."""
        _require_many(images, "predict_many", "use predict")
        threads, count = self._session.request.threads, len(images) if isinstance(images, Sized) else sys.maxsize
        # A short list still uses every core: one image through the pool, and a few with a thread each.
        size, work = min(_IMAGES_PER_TASK, -(-count // threads)), partial(self._predict_task, alone=count > 1)
        tasks = chunked(((image, self._reader(image, channel_order)) for image in images), size)
        return (result for done in map_ahead(work, tasks, threads) for result in done)

    def predict_batch(self, images: Iterable[ImageSource], *, channel_order: str = "rgb") -> list[Prediction | Failure]:
        """Classify a few images together on the calling thread alone, for an app with a pool of its own."""
        return self._predict_task([(image, partial(self._pixels, image, channel_order)) for image in images])

    def embed(self, images: Iterable[ImageSource], *, channel_order: str = "rgb") -> Floats:
        """The features that the last layer reads, as float32 [N, D] of unit length. A bad image raises its error."""
        _require_many(images, "embed", "put it in a list")
        session, width = self._embedder.open()

        def embed_task(readers: list[Callable[[], Pixels | OnnxFerryError]]) -> Floats:
            decoded = [read() for read in readers]
            for error in (each for each in decoded if isinstance(each, OnnxFerryError)):
                raise error
            return unit_length(session.dispatch((np.stack(decoded),), len(decoded) > 1)[0][1])  # type: ignore[arg-type]

        tasks = chunked((self._reader(image, channel_order) for image in images), _IMAGES_PER_TASK)
        return np.concatenate(
            [np.empty((0, width), np.float32), *map_ahead(embed_task, tasks, session.request.threads)]
        )

    def close(self) -> None:
        """Release the sessions and their threads."""
        self._session.close()
        self._embedder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Classifier, **self._session.request.as_options(), wait=self._waits), (self._model,)

    def _check(self, batch: Pixels, method: str) -> None:
        if not isinstance(batch, np.ndarray) or batch.dtype != UINT8 or batch.shape[1:] != self._shape:
            found = f"{batch.dtype} {list(batch.shape)}" if isinstance(batch, np.ndarray) else type(batch).__name__
            raise ImageError(f"{method} wants a uint8 array shaped [N, {str(self._shape)[1:-1]}], not {found}.")

    def _no_logits(self) -> Floats:
        return np.empty((0, len(self._model.info.labels)), np.float32)

    def _reader(self, image: ImageSource, channel_order: str) -> Callable[[], Pixels | OnnxFerryError]:
        """A worker's way to the pixels. What the caller's iterator may close or overwrite is taken now."""
        if isinstance(image, Image.Image) or hasattr(image, "read"):
            pixels = self._pixels(image, channel_order)
            return lambda: pixels
        return partial(self._pixels, image.copy() if isinstance(image, np.ndarray) else image, channel_order)

    def _pixels(self, image: ImageSource, channel_order: str) -> Pixels | OnnxFerryError:
        try:
            return self._apply(image, channel_order)
        except (ImageError, InstallError) as error:
            return error

    def _predict_task(
        self, task: list[tuple[ImageSource, Callable[[], Pixels | OnnxFerryError]]], alone: bool = True
    ) -> list[Prediction | Failure]:
        decoded = [read() for _, read in task]
        readable = [pixels for pixels in decoded if isinstance(pixels, np.ndarray)]
        if readable:
            (logits,), ran = self._dispatch((np.stack(readable),), alone)
            rows = iter(logits)
        return [
            Failure(source, pixels)
            if isinstance(pixels, OnnxFerryError)
            else Prediction(source, next(rows), ran.file.info)
            for (source, _), pixels in zip(task, decoded, strict=True)
        ]


def _require_many(images: object, method: str, advice: str) -> None:
    is_one_array = (
        isinstance(images, np.ndarray) and images.dtype != object and images.ndim == 3 and images.shape[2] <= 4
    )
    if isinstance(images, str | bytes | os.PathLike) or is_one_array or not isinstance(images, Iterable):
        raise SettingError(f"{method} takes a list or iterator of images; for one image, {advice}.")
