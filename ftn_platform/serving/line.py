"""The bounded queue in front of the model."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException

T = TypeVar("T")


class Line:
    """One image is processed at a time, by all the cores, while the event loop goes on answering."""

    def __init__(self, places: int) -> None:
        self.worker = ThreadPoolExecutor(1)
        self.length = 0
        self._places = places
        self._turn = asyncio.Lock()

    @contextmanager
    def place(self) -> Iterator[None]:
        """Taken before a body is read, so that it bounds the memory too."""
        if self.length >= self._places:
            detail = f"The server is at its limit of {self._places} requests. Try again shortly."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1

    async def run(self, work: Callable[[], T]) -> T:
        """A request whose client leaves drops out of the line, unless its work has begun."""
        async with self._turn:
            running = asyncio.wrap_future(self.worker.submit(work))
            try:
                return await asyncio.shield(running)
            finally:
                await asyncio.wait([running])
