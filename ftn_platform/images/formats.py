"""The file formats, known by their names and by their first bytes."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any


@dataclass(frozen=True)
class Format:
    name: str
    """As libvips spells it."""
    suffixes: tuple[str, ...]
    signature: bytes
    """A pattern for the start of a file."""
    deep: bool = False
    """Whether it holds 16 bits."""
    longest_side: int = 10_000_000
    """In pixels. The default is libvips's own limit."""
    load: dict[str, Any] = field(default_factory=dict)
    save: dict[str, Any] = field(default_factory=dict)


# libvips writes the resolution of a JPEG or WebP file as EXIF. A picture's own EXIF replaces that afterwards.
_KEEP = {"keep": "icc,exif"}

PNG = Format("png", (".png",), rb"\x89PNG", deep=True, save={"keep": "icc", "compression": 3, "filter": "sub"})
JPEG = Format(
    "jpeg",
    (".jpg", ".jpeg", ".jfif"),
    rb"\xff\xd8",
    longest_side=65_500,
    save={**_KEEP, "Q": 95, "subsample_mode": "off"},
)
WEBP = Format(
    "webp",
    (".webp",),
    rb"RIFF....WEBP",
    longest_side=16_383,
    save={**_KEEP, "lossless": True, "exact": True, "effort": 1},
)
TIFF = Format(
    "tiff",
    (".tif", ".tiff"),
    rb"II[*+]\0|MM\0[*+]",
    deep=True,
    load={"unlimited": True},  # A scan in one strip is over libtiff's limit, and the pixels are limited already.
    save={"keep": "icc", "compression": "deflate"},
)
BMP = Format("bmp", (".bmp",), rb"BM")

BY_SUFFIX = {suffix: kind for kind in (PNG, JPEG, WEBP, TIFF, BMP) for suffix in kind.suffixes}
SUFFIXES = tuple(BY_SUFFIX)
# Pictures that cannot be read. Users are told of these, while other files are skipped silently.
OTHER_SUFFIXES = (".arw", ".avif", ".cr2", ".cr3", ".dng", ".exr", ".gif", ".heic", ".heif", ".jxl", ".nef", ".ppm")


def format_of(content: bytes) -> Format | None:
    """The format of a file, from its first bytes and not its name."""
    return next((kind for kind in BY_SUFFIX.values() if re.match(kind.signature, content, re.DOTALL)), None)


def is_hidden(name: str) -> bool:
    """Whether a relative path is one that systems hide, or fill with thumbnails and deleted files."""
    parts = PurePosixPath(name).parts
    return any(part.startswith(".") or part in ("__MACOSX", "@eaDir", "$RECYCLE.BIN") for part in parts)


def is_image_name(name: str) -> bool:
    """Whether a relative path has an image suffix and is not hidden."""
    return PurePosixPath(name).suffix.lower() in SUFFIXES and not is_hidden(name)
