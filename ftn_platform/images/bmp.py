"""BMP files, which libvips lacks."""

import io
import struct

import numpy as np
import PIL.Image
from PIL.BmpImagePlugin import BmpImageFile


def open_bmp(content: bytes) -> PIL.Image.Image:
    """Reads the header alone. Unlike `PIL.Image.open`, it leaves the limit on pixels to the caller."""
    return BmpImageFile(io.BytesIO(content))


def read_bmp(bitmap: PIL.Image.Image) -> np.ndarray:
    return np.asarray(bitmap.convert({"1": "L", "P": "RGB"}.get(bitmap.mode, bitmap.mode)))


def write_bmp(pixels: np.ndarray, dpi: tuple[float, float]) -> bytes:
    """`pixels` are 8-bit (H, W, C): grey or RGB, with or without opacity."""
    height, width, bands = pixels.shape
    if bands in (1, 3):
        file = io.BytesIO()
        PIL.Image.fromarray(pixels[..., 0] if bands == 1 else pixels).save(file, "BMP", dpi=dpi)
        return file.getvalue()
    # Under the header that Pillow writes, readers take the fourth byte for padding. Version 4 has a mask for it.
    rows = pixels[::-1, :, [2, 1, 0, 3] if bands == 4 else [0, 0, 0, 1]].tobytes()
    per_metre = (round(dots / 0.0254) for dots in dpi)
    header = struct.pack("<IiiHHIIii8x", 108, width, height, 1, 32, 3, len(rows), *per_metre)
    header += struct.pack("<4I4s48x", 0xFF0000, 0xFF00, 0xFF, 0xFF000000, b"BGRs")
    start = 14 + len(header)
    return struct.pack("<2sI4xI", b"BM", start + len(rows), start) + header + rows
