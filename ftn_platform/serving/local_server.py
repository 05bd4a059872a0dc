"""The service in this process, on uvicorn."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

_DRAIN_SECONDS = 20
_KEEP_ALIVE_SECONDS = 90  # Longer than a reverse proxy's usual 60, so that it never reuses a closing connection.

log = logging.getLogger(__name__)


def serve_until_stopped(app: ASGIApp, host: str, port: int, on_ready: Callable[[], None]) -> None:
    """Serves until SIGINT or SIGTERM, gives the requests in progress some time to finish, and ends the process."""

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            on_ready()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(super().shutdown(sockets), _DRAIN_SECONDS)
            if unfinished := len(self.server_state.tasks):
                log.warning("Stopped with %d request(s) unfinished.", unfinished)
            os._exit(0)  # A normal exit would wait for the worker thread to finish an image that nobody can receive.

    config = uvicorn.Config(
        app,
        host,
        port,
        http="h11",  # Unlike httptools, it limits the size of a request's headers.
        ws="none",
        log_level="error",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    Server(config).run()
