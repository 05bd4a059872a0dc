"""The FastAPI app and its routes."""

import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST

from ftn_platform.config import Settings, validate
from ftn_platform.errors import UserError
from ftn_platform.images import Picture, decode_for_output, encode
from ftn_platform.images.formats import BY_SUFFIX
from ftn_platform.serving.assets import ASSETS, asset_endpoint
from ftn_platform.serving.kept_uploads import KEPT_SECONDS, KEY_HEADER, KeptUploads
from ftn_platform.serving.middleware import RequestMiddleware
from ftn_platform.serving.model import Model, ModelWatcher
from ftn_platform.serving.options import Limits, Options
from ftn_platform.serving.prometheus import Metrics
from ftn_platform.serving.request_queue import RequestQueue
from ftn_platform.serving.uploads import FIELDS, UPLOAD_SECONDS, Upload, read_uploads

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": dict.fromkeys(FIELDS, _FILE), "required": ["image"]}
_BODY = {"required": True, "content": {"image/*": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}}}
_KEY = {
    "name": KEY_HEADER,
    "in": "header",
    "description": f"A secret. For {KEPT_SECONDS} seconds, a request with the same one may leave out the image.",
    "schema": {"type": "string"},
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    408: {"description": f"The upload took over {UPLOAD_SECONDS} seconds."},
    410: {"description": f"No image is kept under this {KEY_HEADER}. Send it again."},
    413: {"description": "Over the limit on bytes or pixels."},
    415: {"description": "Not a PNG, JPEG, WebP, TIFF or BMP file."},
    "4XX": {"description": "A bad image, parameter or token. `detail` gives the cause."},
    503: {"description": "The queue is full."},
}

Work = Callable[[], Response]


class Parameters(Settings):
    alpha: float | None = None
    """From 0 (the base) to 1, and on to Off for a model that has it."""
    level: float | Literal["auto"] | None = None
    """A level such as σ, at its calibrated α. `auto` estimates the image's own."""
    map_black: float = 0
    """The α where the α-map is black."""
    map_white: float = 1
    """The α where it is white."""
    format: Literal["png", "jpeg", "jpg", "webp", "tiff", "bmp"] | None = None
    """Of the result. By default, the input's."""


def create_app(options: Options, token: str | None) -> FastAPI:
    """Makes the app, after loading and warming the model."""
    queue = RequestQueue(options.max_queue)
    watcher = ModelWatcher(options.model, queue.worker)
    metrics = Metrics(watcher, queue)
    kept = KeptUploads(2 * options.max_megabytes)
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

    async def process(request: Request, prepare: Callable[[Model, Upload, Upload | None], Work]) -> Response:
        """Reads the uploads and runs the work in its turn. `prepare` refuses what it can before the wait."""
        model: Model = request.state.model
        with queue.slot():
            image, mask = await read_uploads(request, options, model.dial.traits.scale, kept)
            return await queue.run(prepare(model, image, mask), request.receive)

    def upload_route(path: str, description: str, media_type: str) -> Callable[[Any], Any]:
        return app.post(
            path,
            response_class=Response,
            responses={200: {"description": description, "content": {media_type: {}}}, **_REFUSALS},
            dependencies=[*documented, Depends(_refuse_repeats)],
            openapi_extra={"requestBody": _BODY, "parameters": [_KEY]},
        )

    @upload_route("/v1/apply", "The result. X-Model-Version and X-Alpha say what made it.", "image/*")
    async def apply(request: Request, parameters: Annotated[Parameters, Query()]) -> Response:
        """Runs the model on an image, with exactly one of `alpha`, `level` and the file `alpha_map`."""
        return await process(request, partial(_prepare_apply, parameters))

    @upload_route("/v1/inspect", "`format`, `width`, `height`, and `estimate` or `problem`.", "application/json")
    async def inspect(request: Request) -> Response:
        """Checks an image as /v1/apply would, and estimates its level, without running the network."""
        return await process(request, lambda model, image, _: partial(_inspect, model, image))

    @upload_route("/v1/decode", "The image as the model gets it.", "image/png")
    async def decode(request: Request) -> Response:
        """An image as an upright PNG, for a browser that cannot read its format."""
        return await process(request, lambda _, image, __: lambda: _image_response(image.decode(), ".png"))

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

    for path, file in ASSETS.items():
        app.get(path, include_in_schema=False)(asset_endpoint(file))
    return app


async def _refuse_repeats(request: Request) -> None:
    for name in request.query_params:
        if len(request.query_params.getlist(name)) > 1:
            raise UserError(f"The query has '{name}' more than once. Give one value, and one request for each.")


def _prepare_apply(parameters: Parameters, model: Model, image: Upload, mask: Upload | None) -> Work:
    if [parameters.alpha, parameters.level, mask].count(None) != 2:
        raise UserError("Give exactly one of ?alpha=0.5, ?level=35, and the file 'alpha_map' in a multipart form.")
    ends = parameters.map_black, parameters.map_white
    if not mask and ends != (0, 1):
        raise UserError("map_black and map_white apply to an α-map. Send the file 'alpha_map', or leave them out.")
    for alpha in (*ends, parameters.alpha or 0):
        model.dial.check_alpha(alpha)
    level = parameters.level
    given = model.dial.alpha_for(level) if isinstance(level, float) else parameters.alpha
    suffix = f".{parameters.format}" if parameters.format else image.suffix

    def work() -> Response:
        picture = decode_for_output(image.content, image.name, suffix, model.dial.traits.scale)
        if mask:
            return _image_response(model.apply_map(picture, mask.decode(), ends), suffix, {"X-Alpha": "map"})
        alpha = model.estimate(picture, image.content)["alpha"] if given is None else given
        return _image_response(model.apply(picture, alpha), suffix, {"X-Alpha": str(alpha)})

    return work


def _inspect(model: Model, image: Upload) -> Response:
    picture = decode_for_output(image.content, image.name, ".png", model.dial.traits.scale)
    height, width, _ = picture.pixels.shape
    description = {"format": BY_SUFFIX[image.suffix].name, "width": width, "height": height}
    try:
        return JSONResponse(description | {"estimate": model.estimate(picture, image.content), "problem": None})
    except UserError as error:  # The image can still be processed at a strength that is given.
        return JSONResponse(description | {"estimate": None, "problem": str(error)})


def _image_response(picture: Picture, suffix: str, headers: dict[str, str] | None = None) -> Response:
    return Response(encode(picture, suffix), headers=headers, media_type=f"image/{BY_SUFFIX[suffix].name}")
