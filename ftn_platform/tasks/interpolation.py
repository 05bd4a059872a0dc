"""The task of a dial between two checkpoints whose levels nobody knows. A level is the share of the second."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ftn_platform.images import quantise
from ftn_platform.tasks import bicubic
from ftn_platform.tasks.blend import Weight
from ftn_platform.tasks.restoration import PixelLoss
from ftn_platform.tasks.task import Criterion, Task


class Interpolation(Task):
    """It assumes no degradation, so its score says only how faithful each blend is to a clean image."""

    metrics: ClassVar[tuple[str, ...]] = ("psnr", "colour_shift")
    headline: ClassVar[str] = "psnr"
    input_follows_level: ClassVar[bool] = False
    calibrated: ClassVar[bool] = False

    name: str = "interpolation"
    levels: tuple[Weight, Weight] = (0, 1)
    """The levels at α = 0 and at α = 1."""
    scale: int = Field(1, ge=1, le=16)
    """The upscaling factor. A checkpoint sets it."""

    @property
    def enlargement(self) -> int:
        return self.scale

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        return clean if self.scale == 1 else quantise(bicubic.downscale(clean, self.scale))

    def criterion(self, levels: tuple[float, ...]) -> Criterion:
        return PixelLoss("l1")

    def score(self, metrics: Mapping[str, float], level: float) -> float:
        return metrics["psnr"]
