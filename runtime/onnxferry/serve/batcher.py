"""Run images from many requests together. None waits for company: a batch is whatever has queued."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial

from onnxferry import Classifier
from onnxferry.serve.pixel_budget import PixelBudget
from onnxferry.serve.uploads import Answer, Outcome, TooLarge, Unreadable, Upload, classify
from onnxferry.serve.workers import Workers

SMALL_PIXELS = 1_000_000
"""A larger image leaves its batch once its header is read, and waits for the pixel budget without a thread."""

_MOST_IMAGES = 32
_MOST_BYTES = 2**16  # Large files go one at a time, so that they spread over the cores.


class Batcher:
    """For one event loop."""

    def __init__(self, classifier: Classifier, workers: Workers) -> None:
        self._classify = partial(classify, classifier)
        self._workers = workers
        self._budget = PixelBudget()
        self._idle = workers.threads
        self._waiting: OrderedDict[asyncio.Future[Outcome], Upload] = OrderedDict()

    async def classify(self, uploads: Sequence[Upload]) -> list[Answer | Unreadable]:
        """Cancelling drops every image that has not reached a thread."""
        outcomes = await self._in_batches(uploads)
        if not any(isinstance(outcome, TooLarge) for outcome in outcomes):
            return [outcome for outcome in outcomes if not isinstance(outcome, TooLarge)]
        # One form takes only a few places in the budget's queue, so other requests get their turns.
        places = asyncio.Semaphore(self._workers.threads)
        tasks = [asyncio.create_task(self._finish(*pair, places)) for pair in zip(uploads, outcomes, strict=True)]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _finish(self, upload: Upload, outcome: Outcome, places: asyncio.Semaphore) -> Answer | Unreadable:
        while isinstance(outcome, TooLarge):
            async with places, self._budget.hold(outcome.pixels):
                (outcome,) = await self._workers.run(partial(self._classify, [upload], outcome.pixels))
        return outcome

    async def _in_batches(self, uploads: Sequence[Upload]) -> list[Outcome]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._start_batches)  # After the other requests that have already arrived.
        pending: list[asyncio.Future[Outcome]] = [loop.create_future() for _ in uploads]
        self._waiting.update(zip(pending, uploads, strict=True))
        try:
            return [await pending[0]] if len(pending) == 1 else await asyncio.gather(*pending)
        finally:
            for future in pending:
                self._waiting.pop(future, None)

    def _start_batches(self) -> None:
        while self._waiting and self._idle:
            uploads: list[Upload] = []
            futures, total = [], 0
            while self._waiting and len(uploads) < _MOST_IMAGES and total < _MOST_BYTES:
                future, upload = self._waiting.popitem(last=False)
                uploads.append(upload)
                futures.append(future)
                total += len(upload.content)
            self._idle -= 1
            batch = self._workers.submit(partial(self._classify, uploads, SMALL_PIXELS))
            batch.add_done_callback(partial(self._hand_out, futures))

    def _hand_out(self, futures: list["asyncio.Future[Outcome]"], batch: "asyncio.Future[list[Outcome]]") -> None:
        self._idle += 1
        self._start_batches()
        error = batch.exception()
        for position, future in enumerate(futures):
            if future.cancelled():
                continue
            if error:
                future.set_exception(error)
            else:
                future.set_result(batch.result()[position])
