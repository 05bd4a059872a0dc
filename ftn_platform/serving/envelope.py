"""What happens around every request."""

import logging
import time
from dataclasses import dataclass
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ftn_platform.errors import UserError
from ftn_platform.serving.access import check_local, check_token
from ftn_platform.serving.follower import Follower
from ftn_platform.serving.meters import Meters

# The page holds nothing of the model, and has to load before it can ask for the token.
_OPEN = ("/healthz", "/readyz", "/", "/page.css", "/page.js")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


@dataclass
class Envelope:
    """Checks access, holds the request to one version, names that in the reply, and gives each error a cause."""

    app: ASGIApp
    follower: Follower
    meters: Meters
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, start = Request(scope), time.perf_counter()
        request.state.model = model = self.follower.current

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                named = {"X-Model-Name": quote(model.name, errors="replace"), "X-Model-Version": model.version}
                MutableHeaders(scope=message).update(_HEADERS | named)
                # Paths that match no route share a label, or clients could make series without end.
                route = getattr(scope.get("route"), "path", "other")
                self.meters.count(route, message["status"], model.version, time.perf_counter() - start)
            await send(message)

        try:
            if not self.token:
                check_local(request.headers)
            elif scope["path"] not in _OPEN:
                check_token(request.headers, self.token)
            await self.app(scope, receive, reply)
        except Exception as error:
            await _explain(error)(scope, receive, reply)


def _explain(error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        case UserError() | ClientDisconnect():
            return JSONResponse({"detail": str(error)}, 400)
    log.error("A request failed.", exc_info=error)
    return JSONResponse({"detail": "The server failed on this request. Its log has the cause."}, 500)
