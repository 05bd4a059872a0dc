"""Removing JPEG artefacts. A level is the quality, rounded to a whole number."""

import io
from functools import cache
from typing import Annotated, ClassVar

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, format_of, to_pixels, to_tensor
from ftn_platform.tasks import jpeg
from ftn_platform.tasks.restoration import Restoration

Quality = Annotated[float, Field(ge=1, le=100)]


class DeJPEG(Restoration):
    """Training and scoring both use a real codec: libjpeg's tables, with 4:2:0 chroma for colour images."""

    compresses: ClassVar[bool] = True

    name: str = "dejpeg"
    levels: tuple[Quality, Quality] = (40, 10)
    """The quality at α = 0 and at α = 1."""

    @property
    def off_level(self) -> float:
        return 100

    @property
    def level_range(self) -> tuple[float, float]:
        return 100, max(min(self.levels) / 2, 1)

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        images = [to_tensor(_compressed(to_pixels(image), round(level))) for image in self.shrunk(clean).cpu().split(1)]
        return torch.cat(images).to(clean.device)

    def knows_level(self, file: bytes) -> bool:
        return (kind := format_of(file)) is not None and kind.name == "jpeg"

    def estimate_level(self, picture: Picture, file: bytes) -> float:
        """The quality whose luma quantisation table is nearest to the file's. A camera's table rarely matches one."""
        if not self.knows_level(file):
            raise UserError("Only a JPEG file records its quality. For another format, give the level as a number.")
        return int(np.square(_standard_tables() - _table(file)).sum(axis=1).argmin()) + 1


def _table(file: bytes) -> np.ndarray:
    return np.log(np.maximum(jpeg.tables_of(file)[0], 1))


@cache
def _standard_tables() -> np.ndarray:
    return np.stack([_table(jpeg.encode(np.zeros((8, 8, 1), np.uint8), quality)) for quality in range(1, 101)])


def _compressed(pixels: np.ndarray, quality: int) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(jpeg.encode(pixels, quality)))).reshape(pixels.shape)
