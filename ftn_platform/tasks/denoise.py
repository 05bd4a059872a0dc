"""Gaussian denoising. A level is σ on the 0-255 scale."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ftn_platform.images import Picture, quantise
from ftn_platform.tasks.noise_estimate import estimate_noise
from ftn_platform.tasks.restoration import Restoration

Sigma = Annotated[float, Field(ge=0, le=255)]


class Denoise(Restoration):
    name: str = "denoise"
    levels: tuple[Sigma, Sigma] = (20, 80)
    """σ at α = 0 and at α = 1."""
    clip: bool = True
    """Clip and round noisy images as a saved file is. The papers do not."""

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        clean = self.shrunk(clean)
        noise = torch.randn(clean.shape, generator=generator, device=generator.device)
        noisy = clean.add(noise.to(clean.device), alpha=level / 255)
        return quantise(noisy) if self.clip else noisy

    def estimate_level(self, picture: Picture, file: bytes) -> float:
        return estimate_noise(picture)
