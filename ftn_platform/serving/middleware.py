"""The ASGI middleware: access checks, response headers, metrics and error replies."""

import hmac
import logging
import re
import time
from dataclasses import dataclass
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ftn_platform.errors import UserError
from ftn_platform.serving.assets import ASSETS
from ftn_platform.serving.model import ModelWatcher
from ftn_platform.serving.options import is_loopback
from ftn_platform.serving.prometheus import Metrics

# The page holds nothing of the model, and has to load before it can ask for the token.
_PUBLIC_PATHS = ("/healthz", "/readyz", *ASSETS)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)


@dataclass
class RequestMiddleware:
    """Checks access, pins the request to one model version, names it in the reply, and turns errors into JSON."""

    app: ASGIApp
    watcher: ModelWatcher
    metrics: Metrics
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, start = Request(scope), time.perf_counter()
        request.state.model = model = self.watcher.current

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                named = {"X-Model-Name": quote(model.name, errors="replace"), "X-Model-Version": model.version}
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | named)
                # Paths that match no route share a label, or clients could create any number of time series.
                route = getattr(scope.get("route"), "path", "other")
                self.metrics.observe(route, message["status"], model.version, time.perf_counter() - start)
            await send(message)

        try:
            if not self.token:
                _check_local(request.headers)
            elif scope["path"] not in _PUBLIC_PATHS:
                _check_token(request.headers, self.token)
            await self.app(scope, receive, reply)
        except Exception as error:
            await _error_response(error)(scope, receive, reply)


def _check_token(headers: Headers, token: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
        detail = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _check_local(headers: Headers) -> None:
    """Refuses cross-site requests and DNS rebinding, by which any web page could reach a loopback server."""
    host = headers.get("host", "")
    if not is_loopback(re.sub(r":\d+$", "", host)):
        raise HTTPException(403, "With no token, this server answers only as localhost. Use that, or set a token.")
    if headers.get("origin", f"//{host}").partition("//")[2] != host:
        raise HTTPException(403, "With no token, this server answers no other site's pages. Use its own page.")


def _error_response(error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        case UserError():
            return JSONResponse({"detail": str(error)}, 400)
        case ClientDisconnect():  # Only the metrics see this status, which is nginx's for the same event.
            return JSONResponse({"detail": "The client disconnected."}, 499)
    log.error("A request failed.", exc_info=error)
    return JSONResponse({"detail": "The server failed on this request. Its log has the cause."}, 500)
