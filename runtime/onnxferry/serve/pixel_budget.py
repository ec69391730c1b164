"""Bound the pixels that are being decoded at once, and give their memory back afterwards."""

import asyncio
import ctypes
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

MAX_PIXELS = 128_000_000
_TRIM_SECONDS = 1.0


class PixelBudget:
    """For one event loop. First come, first served; a picture that is over the whole budget runs alone."""

    def __init__(self) -> None:
        self._held = 0
        self._turn = asyncio.Lock()
        self._released = asyncio.Event()
        self._trim: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def hold(self, pixels: int) -> AsyncIterator[None]:
        async with self._turn:
            while self._held and self._held + pixels > MAX_PIXELS:
                self._released.clear()
                await self._released.wait()
            self._held += pixels
        try:
            yield
        finally:
            self._held -= pixels
            self._released.set()
            self._trim_when_quiet()

    def _trim_when_quiet(self) -> None:
        """Not at once, as a stream of photos would only have to fault the same pages in again."""
        if self._trim:
            self._trim.cancel()
        loop = asyncio.get_running_loop()
        self._trim = loop.call_later(_TRIM_SECONDS, loop.run_in_executor, None, _trim_heap)


def _trim_heap() -> None:
    """glibc keeps what a thread has freed for that thread's next use."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
