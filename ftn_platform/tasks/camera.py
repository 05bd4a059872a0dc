"""Camera noise as it reaches a photo. A level is the luma noise's σ at mid-grey, on the 0-255 scale."""

import math
from collections.abc import Callable
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ftn_platform.images import quantise
from ftn_platform.tasks import bicubic, jpeg
from ftn_platform.tasks.restoration import Noise

Strength = Annotated[float, Field(ge=0, le=255)]
Uniform = Callable[[float, float], Tensor]
"""Draws a value between two bounds for each image, in the shape (B, 1, 1, 1)."""

_JPEG_SHARE, _JPEG_QUALITIES = 0.9, (60, 95)


class Camera(Noise):
    """Each image gets a camera of its own, from ranges that are wide enough for phones and for larger sensors."""

    compresses: ClassVar[bool] = True

    name: str = "camera"
    levels: tuple[Strength, Strength] = (4, 16)
    """The noise's strength at α = 0 and at α = 1."""

    def augment(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """Enlarges, softens and darkens. Data sets are sharper and brighter than noisy photos at their full size."""
        uniform = _uniform(clean, generator)
        window = (
            uniform(-1.3, 0.2).clamp(max=0).exp().view(-1, 1, 1)
            if self.scale == 1
            else clean.new_ones(len(clean), 1, 1)
        )
        grid = affine_grid(window * torch.eye(2, 3, device=clean.device), list(clean.shape), align_corners=False)
        enlarged = grid_sample(clean, grid, "bicubic", "border", align_corners=False)
        luma, chroma = uniform(0.3, 1), uniform(1, 3)
        sigmas = torch.cat([luma, chroma, chroma], dim=1)[:, : clean.shape[1]] * (self.scale == 1)
        softened = jpeg.to_rgb(_blurred(jpeg.to_ycbcr(enlarged), sigmas))
        return (softened * uniform(-1, 0.5).clamp(max=0).exp()).clamp(0, 1)

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        uniform = _uniform(clean, generator)
        if self.scale > 1:
            clean = bicubic.downscale(_blurred(clean, uniform(0, 0.5) * self.scale), self.scale)
        if not level:
            return quantise(clean)
        brightness = jpeg.to_ycbcr(clean)[:, :1].clamp(0, 1) + 0.1
        # A tone curve makes the shadows noisier than the highlights; without one it is the other way round.
        strength = level / 255 * (brightness / 0.6) ** uniform(-0.4, 0.4) * uniform(-0.25, 0.25).exp()
        noisy = quantise(clean + strength * _noise(clean, uniform, generator))
        return jpeg.sometimes(noisy, _JPEG_SHARE, _JPEG_QUALITIES, generator)


def _noise(images: Tensor, uniform: Uniform, generator: torch.Generator) -> Tensor:
    """Noise whose luma has unit variance.

    Demosaicing, sharpening and resizing are linear, and the clean image stands for a photo that has been through
    them. So they only shape the noise's spectrum.
    """
    frequencies = _frequencies(images)
    resized = frequencies * uniform(-0.3, 0.4).exp()
    sharpening = 1 + uniform(-0.5, 1.5).clamp(min=0) * (1 - _gaussian(resized, uniform(0.7, 2)))

    def spectrum(fine: Tensor, coarse: Tensor, coarse_share: Tensor) -> Tensor:
        powers = [(_gaussian(resized, sigma) * sharpening).square() for sigma in (fine, coarse)]
        first, second = (power / power.mean(dim=(2, 3), keepdim=True) for power in powers)
        return first.lerp(second, coarse_share).sqrt()

    luma = spectrum(uniform(0.2, 1), uniform(1, 4), uniform(0, 0.35))
    chroma = spectrum(uniform(-0.4, 1).exp(), uniform(2, 6), uniform(0, 0.7)) * uniform(0.1, 0.7)
    gains = torch.cat([luma, chroma, chroma * uniform(0.7, 1.3)], dim=1)[:, : images.shape[1]]
    white = torch.randn(images.shape, generator=generator, device=generator.device).to(images)
    return jpeg.to_rgb(
        torch.fft.irfft2(torch.fft.rfft2(white) * gains[..., : images.shape[3] // 2 + 1], images.shape[2:])
    )


def _uniform(images: Tensor, generator: torch.Generator) -> Uniform:
    def uniform(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(len(images), 1, 1, 1, generator=generator, device=generator.device).to(
            images
        )

    return uniform


def _frequencies(images: Tensor) -> Tensor:
    """Each Fourier coefficient's distance from zero, in cycles per pixel."""
    rows, columns = (torch.fft.fftfreq(size, device=images.device) for size in images.shape[2:])
    return torch.hypot(rows[:, None], columns)


def _gaussian(frequencies: Tensor, sigma: Tensor) -> Tensor:
    """The frequency response of a Gaussian blur."""
    return torch.exp(-2 * (math.pi * sigma * frequencies) ** 2)


def _blurred(images: Tensor, sigma: Tensor) -> Tensor:
    """A Gaussian blur with a σ for each image, or for each of its channels."""
    for side in (2, 3):
        positions = torch.arange(images.shape[side], device=images.device)
        weights = (-0.5 * ((positions[:, None] - positions) / (sigma + 1e-3)).square()).clamp(min=-50).softmax(dim=3)
        images = weights @ images if side == 2 else images @ weights.mT
    return images
