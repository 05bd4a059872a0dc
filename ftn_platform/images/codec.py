"""Image files to pictures and back, through libvips."""

import io
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import PIL.Image
import pyvips

from ftn_platform.errors import UserError
from ftn_platform.images.picture import Picture

MAX_PIXELS = 150_000_000

_JPEG = {"Q": 95, "subsample_mode": "off"}
_TIFF = {"compression": "deflate"}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    ".png": {"compression": 3, "filter": "sub"},
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"lossless": True, "exact": True, "effort": 1},
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".bmp": {},
}
SUFFIXES = tuple(_SAVE_OPTIONS)

pyvips.cache_set_max(0)  # Each image is read once, so cached operations would only hold memory.


def is_image_name(name: str) -> bool:
    """Whether a relative path has an image suffix and is not one that systems hide."""
    path = PurePosixPath(name)
    hidden = any(part.startswith(".") or part == "__MACOSX" for part in path.parts)
    return path.suffix.lower() in SUFFIXES and not hidden


def decode(content: bytes, name: str) -> Picture:
    """The image in a file's `content`, turned upright. CMYK becomes sRGB."""
    try:
        image = _open(content, name).autorot()
        if image.interpretation == "cmyk":
            image = _cmyk_to_rgb(image)
        if image.format not in ("uchar", "ushort") or image.bands > 4:
            raise UserError(f"{name} has {image.bands} {image.format} channels. Save it as 8 or 16-bit RGB.")
        pixels = image.numpy().reshape(image.height, image.width, image.bands)
    except (pyvips.Error, OSError, PIL.Image.DecompressionBombError):
        raise UserError(f"{name} is damaged or not an image.") from None
    colours = 1 if image.bands < 3 else 3
    return Picture(
        pixels[..., :colours],
        pixels[..., colours:] if image.bands > colours else None,
        _profile(image),
    )


def encode(picture: Picture, suffix: str) -> bytes:
    """The content of a file with this `suffix`. Every format but JPEG is lossless."""
    suffix = suffix.lower()
    pixels = picture.pixels
    if picture.opacity is not None:
        if suffix in (".jpg", ".jpeg"):
            raise UserError("JPEG cannot hold this image's transparency. Write a .png file.")
        pixels = np.concatenate([pixels, picture.opacity], axis=2)
    spaces = ("b-w", "srgb") if pixels.dtype == np.uint8 else ("grey16", "rgb16")
    image = pyvips.Image.new_from_array(pixels, interpretation=spaces[picture.pixels.shape[2] == 3]).copy()
    if suffix == ".bmp":
        return _write_bmp(image)
    if picture.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", picture.profile)
    try:
        return image.write_to_buffer(suffix, keep="icc", **_SAVE_OPTIONS[suffix])
    except pyvips.Error:
        raise UserError(f"A {suffix} file cannot hold {image.width}×{image.height} pixels. Use .png.") from None


def _open(content: bytes, name: str) -> pyvips.Image:
    # libvips reads every format of ours but BMP. Both libraries stop at the header here.
    if content.startswith(b"BM"):
        bitmap = PIL.Image.open(io.BytesIO(content), formats=["BMP"])
        _check_size(bitmap.width, bitmap.height, name)
        mode = {"1": "L", "P": "RGB"}.get(bitmap.mode, bitmap.mode)
        return pyvips.Image.new_from_array(np.asarray(bitmap.convert(mode)))
    image = pyvips.Image.new_from_buffer(content, "", fail_on="error")
    _check_size(image.width, image.height, name)
    return image


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"{name} is {width}×{height}, over the limit of {MAX_PIXELS // 10**6} megapixels.")


def _write_bmp(image: pyvips.Image) -> bytes:
    pixels = image.colourspace("b-w" if image.bands == 1 else "srgb").numpy()
    file = io.BytesIO()
    PIL.Image.fromarray(pixels.reshape(image.height, image.width) if image.bands == 1 else pixels).save(file, "BMP")
    return file.getvalue()


def _cmyk_to_rgb(image: pyvips.Image) -> pyvips.Image:
    if _profile(image):
        return image.icc_transform("srgb", embedded=True)
    white = 255 if image.format == "uchar" else 65535
    return ((white - image[:3]) * (white - image[3]) / white).rint().cast(image.format)


def _profile(image: pyvips.Image) -> bytes | None:
    return image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None
