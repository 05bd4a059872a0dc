"""Removing JPEG artefacts. A level is the quality, rounded to a whole number."""

import io
from typing import Annotated

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from ftn_platform.images import to_pixels, to_tensor
from ftn_platform.tasks.restoration import Restoration

Quality = Annotated[float, Field(ge=1, le=100)]


class DeJPEG(Restoration):
    """Training and scoring both use a real codec: libjpeg's tables, with 4:2:0 chroma for colour images."""

    name: str = "dejpeg"
    levels: tuple[Quality, Quality] = (40, 10)
    """The quality at α = 0 and at α = 1."""

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        images = [to_tensor(_compressed(to_pixels(image), round(level))) for image in clean.cpu().split(1)]
        return torch.cat(images).to(clean.device)


def _compressed(pixels: np.ndarray, quality: int) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)).reshape(pixels.shape)
