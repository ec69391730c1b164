"""Drop the work of a client that has gone."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

Result = TypeVar("Result")

_WATCH_AFTER_SECONDS = 0.1  # Most answers come sooner, and a task for each would slow a small model.


async def unless_disconnected(request: Request, work: Awaitable[Result]) -> Result:
    """Await `work`, or cancel it and raise ClientDisconnect. The request's body must have been read."""
    loop, watcher = asyncio.get_running_loop(), None

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        limit.reschedule(loop.time())

    def start_watching() -> None:
        nonlocal watcher
        watcher = loop.create_task(watch())

    timer = loop.call_later(_WATCH_AFTER_SECONDS, start_watching)
    try:
        async with asyncio.timeout(None) as limit:
            return await work
    except TimeoutError:
        if limit.expired():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        if watcher:
            watcher.cancel()
