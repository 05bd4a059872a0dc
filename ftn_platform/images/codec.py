"""Image files to pictures and back, through libvips."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import PIL.Image
import pyvips
from PIL.ExifTags import Base

from ftn_platform.errors import UserError
from ftn_platform.images.bmp import open_bmp, read_bmp, write_bmp
from ftn_platform.images.containers import check_fits_jpeg, embed, read_metadata
from ftn_platform.images.formats import BMP, BY_SUFFIX, JPEG, PNG, TIFF, WEBP, Format, format_of
from ftn_platform.images.metadata import stated_dpi
from ftn_platform.images.picture import SCREEN_DPI, Picture, to_eight_bits

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 2_000_000_000
MAX_OUTPUT_BYTES = 4_000_000_000  # Uncompressed. TIFF and BMP files are limited to 2³² bytes.

_CHANNELS = {"b-w": 1, "grey16": 1, "srgb": 3, "rgb16": 3}
_MM_PER_INCH = 25.4

pyvips.cache_set_max(0)  # Each image is read once, so cached operations would only hold memory.


def decode(content: bytes, name: str) -> Picture:
    """The image in a file's `content`, turned upright and without its metadata. CMYK becomes sRGB."""
    with _reading(content, name) as (_, image):
        return _picture(image)


def decode_for_output(content: bytes, name: str, suffix: str, scale: int, keep_metadata: bool = True) -> Picture:
    """As `decode`, for a picture that is to be enlarged by `scale` and written to a `suffix` file.

    It refuses what could not be written, so that no work is spent on it. The size is read from the header.
    """
    target = BY_SUFFIX[suffix.lower()]
    with _reading(content, name) as (kind, image):
        width, height = image.width * scale, image.height * scale
        _check_output_size(width, height, image.bands * (2 if image.format == "ushort" else 1), suffix)
        picture = _picture(image)
    metadata = read_metadata(content, kind, name) if keep_metadata and target is not BMP else None
    if target is JPEG:
        _check_opaque(picture)
        if metadata:
            check_fits_jpeg(metadata.corrected(width, height, picture.dpi))
    return replace(picture, metadata=metadata)


def encode(picture: Picture, suffix: str) -> bytes:
    """The content of a file with this `suffix`. JPEG is lossy, and only PNG and TIFF keep 16 bits."""
    kind, pixels = BY_SUFFIX[suffix.lower()], picture.pixels
    height, width, channels = pixels.shape
    _check_output_size(width, height, (channels + (picture.opacity is not None)) * pixels.itemsize, suffix)
    if kind is JPEG:
        _check_opaque(picture)
    elif picture.opacity is not None:
        pixels = np.concatenate([pixels, picture.opacity], axis=2)
    if not kind.deep:
        pixels = to_eight_bits(pixels)
    if kind is BMP:
        return write_bmp(pixels, picture.dpi)
    image = _from_array(pixels, picture.dpi)
    if picture.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", picture.profile)
    try:
        content = getattr(image, f"{kind.name}save_buffer")(**kind.save)
    except pyvips.Error:
        raise UserError(
            f"These {width}×{height} pixels could not be written as {suffix}. Use another format."
        ) from None
    if not picture.metadata:
        return content
    return embed(content, kind, picture.metadata.corrected(width, height, picture.dpi))


def check_file_size(size: int, name: str) -> None:
    """Refuses, before it is read, a file that no image within the limit on pixels would fill."""
    if size > MAX_FILE_BYTES:
        raise UserError(f"{name} is {size / 10**9:.1f} GB, over the limit of {MAX_FILE_BYTES // 10**9} GB.")


def _check_output_size(width: int, height: int, pixel_bytes: int, suffix: str) -> None:
    kind, result = BY_SUFFIX[suffix.lower()], f"The result would be {width}×{height}"
    if kind is BMP and pixel_bytes == 2:
        pixel_bytes = 4  # Transparent grey is written as RGBA.
    if (size := width * height * pixel_bytes) > MAX_OUTPUT_BYTES:
        raise UserError(
            f"{result}, or {size / 10**9:.1f} GB of pixels, over the limit of {MAX_OUTPUT_BYTES // 10**9} GB. "
            "Crop the input, or scale it down."
        )
    if max(width, height) > kind.longest_side:
        cure = "Write a .png file." if kind.longest_side < PNG.longest_side else "Crop the input."
        raise UserError(f"{result}, and a {suffix} file holds {kind.longest_side:,} pixels a side. {cure}")


def _check_opaque(picture: Picture) -> None:
    if picture.opacity is not None and picture.opacity.min() < np.iinfo(picture.opacity.dtype).max:
        raise UserError("JPEG cannot hold this image's transparency. Write a .png file.")


@contextmanager
def _reading(content: bytes, name: str) -> Iterator[tuple[Format, pyvips.Image]]:
    """The file's format and its grey or RGB image, not yet decoded. Inside, a decoder's error becomes a message."""
    # Left to choose, libvips would also open SVG, PDF and more, whatever the file is called.
    if not (kind := format_of(content)):
        raise UserError(f"{name} is damaged, or not a PNG, JPEG, WebP, TIFF or BMP image.")
    try:
        image = _open_bmp(content, name) if kind is BMP else _open(content, kind, name)
        if image.interpretation == "cmyk":
            image = _cmyk_to_rgb(image)
        channels = _CHANNELS.get(image.interpretation, 0)
        if image.format not in ("uchar", "ushort") or not channels or image.bands > channels + 1:
            raise UserError(
                f"{name} has {image.bands} channel(s) of {image.format} in the {image.interpretation} colour space. "
                "Save it as 8 or 16-bit RGB."
            )
        yield kind, image
    except UserError:
        raise
    except (pyvips.Error, OSError, SyntaxError, ValueError):  # The last three are Pillow's.
        raise UserError(f"{name} is damaged, cut short or of a rare kind. Save it again.") from None


def _picture(image: pyvips.Image) -> Picture:
    channels = _CHANNELS[image.interpretation]
    pixels = image.numpy().reshape(image.height, image.width, image.bands)
    opacity = pixels[..., channels:] if image.bands > channels else None
    return Picture(pixels[..., :channels], opacity, _profile(image), _dpi(image))


def _open(content: bytes, kind: Format, name: str) -> pyvips.Image:
    """Reads the header alone."""
    load = partial(getattr(pyvips.Image, f"{kind.name}load_buffer"), content, fail_on="error", **kind.load)
    image = load()
    _check_size(image.width, image.height, name)
    if kind is PNG:
        several = b"\0\0\0\x08acTL" in content[: content.find(b"IDAT")]
    elif several := image.get_typeof("n-pages") and image.get("n-pages") > 1:
        second = load(page=1)  # Scanners and cameras add a small preview, which is no loss.
        several = 3 * second.width * second.height > image.width * image.height
    if several:
        raise UserError(f"{name} has several {'pages' if kind is TIFF else 'frames'}. Save each as its own file.")
    if kind is TIFF and _is_plain_ycbcr(content):
        raise UserError(f"{name} is in the YCbCr colour space. Save it as 8 or 16-bit RGB.")
    if kind is WEBP and image.get_typeof("exif-data"):  # libvips gives every WebP file 72 DPI.
        across, down = stated_dpi(image.get("exif-data").removeprefix(b"Exif\0\0")) or SCREEN_DPI
        image = image.copy(xres=across / _MM_PER_INCH, yres=down / _MM_PER_INCH)
    return image.autorot()


def _is_plain_ycbcr(tiff: bytes) -> bool:
    """Whether a TIFF is YCbCr without JPEG compression, which libvips would misread as RGB."""
    tags = PIL.Image.Exif()
    if b"*" in tiff[:4]:  # Not BigTIFF.
        tags.load(tiff)
    return tags.get(Base.PhotometricInterpretation) == 6 and tags.get(Base.Compression) not in (6, 7)


def _open_bmp(content: bytes, name: str) -> pyvips.Image:
    bitmap = open_bmp(content)
    _check_size(bitmap.width, bitmap.height, name)
    dpi = bitmap.info.get("dpi", SCREEN_DPI)
    return _from_array(np.atleast_3d(read_bmp(bitmap)), dpi if 0 < min(dpi) <= max(dpi) < 10**6 else SCREEN_DPI)


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"{name} is {width}×{height}, over the limit of {MAX_PIXELS // 10**6} megapixels.")


def _from_array(pixels: np.ndarray, dpi: tuple[float, float]) -> pyvips.Image:
    spaces = ("b-w", "srgb") if pixels.dtype == np.uint8 else ("grey16", "rgb16")
    image = pyvips.Image.new_from_array(pixels, interpretation=spaces[pixels.shape[2] >= 3])
    return image.copy(xres=dpi[0] / _MM_PER_INCH, yres=dpi[1] / _MM_PER_INCH)


def _cmyk_to_rgb(image: pyvips.Image) -> pyvips.Image:
    depth = 8 if image.format == "uchar" else 16
    if _profile(image):
        return image.icc_transform("srgb", embedded=True, depth=depth)
    white = 2**depth - 1
    rgb = ((white - image[:3]) * (white - image[3]) / white).rint().cast(image.format)
    return (rgb.bandjoin(image[4:]) if image.bands > 4 else rgb).copy(interpretation="srgb" if depth == 8 else "rgb16")


def _profile(image: pyvips.Image) -> bytes | None:
    return image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None


def _dpi(image: pyvips.Image) -> tuple[float, float]:
    stated = min(image.xres, image.yres) > 1  # libvips gives one pixel per millimetre where a file says nothing.
    return (image.xres * _MM_PER_INCH, image.yres * _MM_PER_INCH) if stated else SCREEN_DPI
