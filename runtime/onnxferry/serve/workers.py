"""The threads on which all the heavy work happens, so that the event loop stays free."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


class Workers:
    """For one event loop. Work starts in the order in which it came."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads, "onnxferry")
        # Work waits here, since the pool's own queue would keep a cancelled job's body until its turn.
        self._slots = asyncio.Semaphore(threads)

    def submit(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """For a caller that limits its own queue, and never cancels."""
        return asyncio.wrap_future(self._pool.submit(work))

    async def run(self, work: Callable[[], Result]) -> Result:
        """Cancelling drops work that waits. Work that has begun is waited for, so its memory stays counted."""
        async with self._slots:
            job = self.submit(work)
            try:
                return await asyncio.shield(job)
            finally:
                while not job.done():
                    with suppress(asyncio.CancelledError, Exception):
                        await asyncio.shield(job)
