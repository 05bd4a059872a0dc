"""The files of the slider page."""

import mimetypes
from collections.abc import Callable
from importlib.resources import files
from importlib.resources.abc import Traversable

from starlette.responses import Response

_PAGE, _VIEWER = files("ftn_platform.serving") / "page", files("ftn_platform") / "viewer"

ASSETS = {"/": _PAGE / "page.html"} | {
    f"/{file.name}": file for file in [*_PAGE.iterdir(), *_VIEWER.iterdir()] if file.name.endswith((".css", ".js"))
}
"""By their paths on the server."""


def asset_endpoint(file: Traversable) -> Callable[[], Response]:
    content = file.read_bytes()
    return lambda: Response(content, media_type=mimetypes.guess_type(file.name)[0])
