"""The FastAPI app and its routes."""

import mimetypes
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field

from ftn_platform.config import Settings, validate
from ftn_platform.errors import UserError
from ftn_platform.images import decode_for_output, encode
from ftn_platform.images.formats import BY_SUFFIX
from ftn_platform.serving.middleware import RequestMiddleware
from ftn_platform.serving.model import Model, ModelWatcher
from ftn_platform.serving.options import Limits, Options
from ftn_platform.serving.prometheus import Metrics
from ftn_platform.serving.request_queue import RequestQueue
from ftn_platform.serving.uploads import FIELDS, UPLOAD_SECONDS, read_uploads

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": dict.fromkeys(FIELDS, _FILE), "required": ["image"]}
_BODY = {"required": True, "content": {"image/*": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}}}
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The result. X-Model-Version and X-Alpha say what made it.", "content": {"image/*": {}}},
    408: {"description": f"The upload took over {UPLOAD_SECONDS} seconds."},
    413: {"description": "Over the limit on bytes or pixels."},
    415: {"description": "Not a PNG, JPEG, WebP, TIFF or BMP file."},
    "4XX": {"description": "A bad image, parameter or token. `detail` gives the cause."},
    503: {"description": "The queue is full."},
}


class Parameters(Settings):
    alpha: float | None = Field(None, ge=-1, le=2)
    """From 0 (the base) to 1, and on to Off for a model that has it."""
    level: float | Literal["auto"] | None = None
    """A level such as σ, at its calibrated α. `auto` estimates the image's own."""
    format: Literal["png", "jpeg", "jpg", "webp", "tiff", "bmp"] | None = None
    """Of the result. By default, the input's."""


def create_app(options: Options, token: str | None) -> FastAPI:
    """Makes the app, after loading and warming the model."""
    queue = RequestQueue(options.max_queue)
    watcher = ModelWatcher(options.model, queue.worker)
    metrics = Metrics(watcher, queue)
    documented = [Depends(HTTPBearer(auto_error=False))] if token else []  # The middleware checks it.

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=watcher.poll, args=(options.poll_seconds, stop), daemon=True).start()
        yield
        stop.set()

    # The interactive API pages would load scripts from another site.
    app = FastAPI(title="ftn", version=version("ftn-platform"), lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(RequestMiddleware, watcher, metrics, token)

    @app.exception_handler(RequestValidationError)
    async def reword(request: Request, error: RequestValidationError) -> Response:
        validate(Parameters, dict(request.query_params))
        raise UserError("The query is not valid. Give alpha or level, once.")

    @app.post(
        "/v1/apply",
        response_class=Response,
        responses=_REPLIES,
        dependencies=documented,
        openapi_extra={"requestBody": _BODY},
    )
    async def apply(request: Request, parameters: Annotated[Parameters, Query()]) -> Response:
        """Runs the model on an image, with exactly one of `alpha`, `level` and the file `alpha_map`."""
        with queue.slot():
            return await _apply(request, parameters, options, queue)

    @app.get("/v1/model", dependencies=documented)
    async def model(request: Request) -> dict[str, Any]:
        """The version being served, its levels, and the server's limits."""
        limits = options.model_dump(include=set(Limits.model_fields))
        return request.state.model.describe() | {
            "follows": watcher.alias,
            "problem": watcher.problem,
            "limits": limits,
        }

    @app.get("/healthz")
    @app.get("/readyz")
    async def health(request: Request) -> dict[str, str]:
        """A replica answers only once its model is warm, and stays ready while the registry is down."""
        return {"status": "ok", "version": request.state.model.version}

    @app.get("/metrics", name="metrics", response_class=Response, dependencies=documented)
    async def scrape() -> Response:
        """For Prometheus."""
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    for path, name in {"/": "page.html", "/page.css": "page.css", "/page.js": "page.js"}.items():
        app.get(path, include_in_schema=False)(_asset(name))
    return app


async def _apply(request: Request, parameters: Parameters, limits: Limits, queue: RequestQueue) -> Response:
    model: Model = request.state.model
    image, mask = await read_uploads(request, limits, model.dial.traits.scale)
    if [parameters.alpha, parameters.level, mask].count(None) != 2:
        raise UserError("Give exactly one of ?alpha=0.5, ?level=35, and the file 'alpha_map' in a multipart form.")
    level = parameters.level
    alpha = model.dial.alpha_for(level) if isinstance(level, float) else parameters.alpha
    suffix = f".{parameters.format}" if parameters.format else image.suffix

    def work() -> Response:
        picture = decode_for_output(image.content, image.name, suffix, model.dial.traits.scale)
        strength = mask.decode() if mask else alpha
        if strength is None:
            strength = model.dial.alpha_for(
                model.dial.level_table.clamp(model.dial.estimate_level(picture, image.content))
            )
        content, headers = encode(model.apply(picture, strength), suffix), {"X-Alpha": "map" if mask else str(strength)}
        return Response(content, headers=headers, media_type=f"image/{BY_SUFFIX[suffix].name}")

    return await queue.run(work, request.receive)


def _asset(name: str) -> Callable[[], Response]:
    content = (files("ftn_platform.serving") / "page" / name).read_bytes()
    return lambda: Response(content, media_type=mimetypes.guess_type(name)[0])
