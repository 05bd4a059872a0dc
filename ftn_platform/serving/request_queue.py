"""The bounded queue of requests in front of the model."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

T = TypeVar("T")


class RequestQueue:
    """Processes one image at a time on a worker thread, so that the event loop can go on answering."""

    def __init__(self, capacity: int) -> None:
        self.worker = ThreadPoolExecutor(1)
        self.length = 0
        self._capacity = capacity
        self._lock = asyncio.Lock()

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Counts a request, or refuses it if the queue is full. Take it before reading the body, to bound memory."""
        if self.length >= self._capacity:
            detail = f"The server is at its limit of {self._capacity} requests. Try again shortly."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1

    async def run(self, work: Callable[[], T], receive: Receive) -> T:
        """Runs `work` in its turn, unless `receive`, the request's ASGI channel, reports a disconnect before that."""
        result, disconnect = asyncio.create_task(self._run_in_turn(work)), asyncio.create_task(_disconnect(receive))
        try:
            await asyncio.wait([result, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            result.cancel()
            await asyncio.wait([result])
        if result.cancelled():
            raise ClientDisconnect
        return result.result()

    async def _run_in_turn(self, work: Callable[[], T]) -> T:
        async with self._lock:
            running = asyncio.wrap_future(self.worker.submit(work))
            try:
                return await asyncio.shield(running)
            finally:
                await asyncio.wait([running])  # A thread cannot be cancelled, so its request keeps the slot.


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
