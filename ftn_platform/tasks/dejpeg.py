"""Removing JPEG artefacts. A level is the quality, rounded to a whole number."""

import io
from functools import cache
from typing import Annotated

import numpy as np
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from pydantic import Field
from torch import Tensor

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, format_of, to_pixels, to_tensor
from ftn_platform.tasks.restoration import Restoration

Quality = Annotated[float, Field(ge=1, le=100)]


class DeJPEG(Restoration):
    """Training and scoring both use a real codec: libjpeg's tables, with 4:2:0 chroma for colour images."""

    name: str = "dejpeg"
    levels: tuple[Quality, Quality] = (40, 10)
    """The quality at α = 0 and at α = 1."""

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        images = [to_tensor(_compressed(to_pixels(image), round(level))) for image in self.shrunk(clean).cpu().split(1)]
        return torch.cat(images).to(clean.device)

    def estimate_level(self, picture: Picture, file: bytes) -> float:
        """The quality whose luma quantisation table is nearest to the file's. A camera's table rarely matches one."""
        if (kind := format_of(file)) is None or kind.name != "jpeg":
            raise UserError("Only a JPEG file records its quality. For another format, give the level as a number.")
        return int(np.square(_standard_tables() - _table(file)).sum(axis=1).argmin()) + 1


def _table(file: bytes) -> np.ndarray:
    return np.log(np.maximum(JpegImageFile(io.BytesIO(file)).quantization[0], 1))


@cache
def _standard_tables() -> np.ndarray:
    return np.stack([_table(_file(np.zeros((8, 8, 1), np.uint8), quality)) for quality in range(1, 101)])


def _file(pixels: np.ndarray, quality: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def _compressed(pixels: np.ndarray, quality: int) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(_file(pixels, quality)))).reshape(pixels.shape)
