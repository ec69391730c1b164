"""Run images from many requests together. None waits for company: a batch is whatever has queued."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from onnxferry import Classifier, Failure, Prediction
from onnxferry.images import ImageSource

Result = TypeVar("Result")
Answer = Prediction | Failure

_MOST_IMAGES = 32
_MOST_BYTES = 2**16  # Large files go one at a time, so that they spread over the cores.


class Batcher:
    """For one event loop. All the heavy work happens on `threads` threads."""

    def __init__(self, classifier: Classifier, threads: int) -> None:
        self._classifier = classifier
        self._pool = ThreadPoolExecutor(threads, "onnxferry")
        self._idle = threads
        self._waiting: deque[tuple[ImageSource, int, asyncio.Future[Answer]]] = deque()

    def classify(self, image: ImageSource, size: int) -> "asyncio.Future[Answer]":
        """`size` is that of the image's file, in bytes."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Answer] = loop.create_future()
        if not self._waiting:
            loop.call_soon(self._start_batches)  # After the other requests that have already arrived.
        self._waiting.append((image, size, answer))
        return answer

    def run(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        return asyncio.wrap_future(self._pool.submit(work))

    def _start_batches(self) -> None:
        while self._waiting and self._idle:
            images: list[ImageSource] = []
            answers, total = [], 0
            while self._waiting and len(images) < _MOST_IMAGES and total < _MOST_BYTES:
                image, size, answer = self._waiting.popleft()
                images.append(image)
                answers.append(answer)
                total += size
            self._idle -= 1
            batch = self.run(partial(self._classifier.predict_batch, images))
            batch.add_done_callback(partial(self._hand_out, answers))

    def _hand_out(self, answers: list["asyncio.Future[Answer]"], batch: "asyncio.Future[list[Answer]]") -> None:
        self._idle += 1
        self._start_batches()
        for position, answer in enumerate(answers):
            if answer.cancelled():
                continue
            if error := batch.exception():
                answer.set_exception(error)
            else:
                answer.set_result(batch.result()[position])
