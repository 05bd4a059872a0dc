"""The images in a request, read within the limits."""

import asyncio
import io
import warnings
from dataclasses import dataclass

import PIL.Image
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from ftn_platform.errors import UserError, unknown
from ftn_platform.images import Picture, decode, format_of
from ftn_platform.serving.kept_uploads import KEY_HEADER, KeptUploads
from ftn_platform.serving.options import Limits

UPLOAD_SECONDS = 60
FIELDS = {"image": "The image", "alpha_map": "The α-map"}

warnings.filterwarnings("ignore", module=r"PIL\.")  # A bad header is reported to the client, and not to the log.


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes
    suffix: str

    def decode(self) -> Picture:
        return decode(self.content, self.name)


async def read_uploads(request: Request, limits: Limits, scale: int, kept: KeptUploads) -> tuple[Upload, Upload | None]:
    """The image, which the model enlarges by `scale`, and the α-map if there is one. Neither is decoded yet."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            files = await _files(_bounded(request, limits))
    except TimeoutError:
        raise HTTPException(408, f"The upload took over {UPLOAD_SECONDS} seconds. Send a smaller file.") from None
    key = request.headers.get(KEY_HEADER)
    if key is not None and not files.get("image"):
        files["image"] = kept.find(key)
    if not files.get("image"):
        raise UserError("There is no image. Send it as the body, or as the file 'image' of a multipart form.")
    image = _checked(FIELDS["image"], files["image"], limits.max_megapixels / scale**2)
    mask = _checked(FIELDS["alpha_map"], files["alpha_map"], limits.max_megapixels) if "alpha_map" in files else None
    if key is not None:
        kept.keep(key, image.content)
    return image, mask


def _bounded(request: Request, limits: Limits) -> Request:
    received = 0

    def check(size: int) -> None:
        if size > limits.max_megabytes * 1e6:
            raise HTTPException(413, f"The body is over the limit of {limits.max_megabytes:g} MB. Send a smaller one.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)  # A chunked body states no length.
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def _files(request: Request) -> dict[str, bytes]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return {"image": await request.body()}
    files = {}
    async with request.form(max_files=len(FIELDS), max_fields=len(FIELDS)) as form:
        for name, value in form.multi_items():
            if not isinstance(value, UploadFile):
                raise UserError(f"The form's '{name}' is not a file. Send images as files, and the rest in the query.")
            if name not in FIELDS:
                raise unknown("file", name, FIELDS)
            if name in files:
                raise UserError(f"The form has the file '{name}' twice. Send one image with each request.")
            files[name] = await value.read()
    return files


def _checked(name: str, content: bytes, megapixels: float) -> Upload:
    """Checks the format and the size from the header alone, since a small file can decode to a huge image."""
    if not (kind := format_of(content)):
        raise HTTPException(415, f"{name} is not a PNG, JPEG, WebP, TIFF or BMP file. Save it as one of those.")
    excess = f"over the limit of {megapixels:.4g} megapixels. Scale it down, or use `ftn apply`."
    try:
        width, height = PIL.Image.open(io.BytesIO(content), formats=[kind.name]).size
    except PIL.Image.DecompressionBombError:
        raise HTTPException(413, f"{name} is {excess}") from None
    except (OSError, ValueError):
        raise UserError(f"{name} is damaged, cut short or of a rare kind. Save it again as PNG.") from None
    if width * height > megapixels * 1e6:
        raise HTTPException(413, f"{name} is {width}×{height}, {excess}")
    return Upload(name, content, kind.suffixes[0])
