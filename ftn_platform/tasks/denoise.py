"""Gaussian denoising, and estimating an image's noise. A level is σ on the 0-255 scale."""

import warnings
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, fill_invisible, invisible, quantise, to_tensor
from ftn_platform.tasks.restoration import Noise

Sigma = Annotated[float, Field(ge=0, le=255)]

_MIN_SIDE, _MAX_SIDE = 16, 768
_ITERATIONS = 6


class Denoise(Noise):
    name: str = "denoise"
    levels: tuple[Sigma, Sigma] = (20, 80)
    """σ at α = 0 and at α = 1."""
    clip: bool = True
    """Clip and round noisy images to 8 bits, as saving them would. The papers do not."""

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        clean = self.shrunk(clean)
        noise = torch.randn(clean.shape, generator=generator, device=generator.device)
        noisy = clean.add(noise.to(clean.device), alpha=level / 255)
        return quantise(noisy) if self.clip else noisy

    def knows_level(self, file: bytes) -> bool:
        return False

    def estimate_level(self, picture: Picture, file: bytes) -> float:
        """For a stored model that has no learned estimator."""
        return estimate_noise(picture)


def estimate_noise(picture: Picture) -> float:
    """Estimates σ on the 0-255 scale from the picture's centre, correcting for clipping.

    scikit-image's wavelet estimate is too low on clipped noise: about 65 for σ = 80. So this searches for the σ that,
    added to a smoothed picture and clipped, gives the same estimate and the same local means.
    """
    height, width, _ = picture.pixels.shape
    if min(height, width) < _MIN_SIDE:
        raise UserError(f"Estimating the noise takes {_MIN_SIDE}×{_MIN_SIDE} pixels. Give the level as a number.")
    top, left = (max(side - _MAX_SIDE, 0) // 2 for side in (height, width))
    centre = np.s_[top : top + _MAX_SIDE, left : left + _MAX_SIDE]
    noisy = to_tensor(fill_invisible(picture).pixels[centre])
    # The estimator ignores zeros, so invisible pixels do not count.
    visible = 1 if (mask := invisible(picture)) is None else torch.from_numpy(~mask[centre][..., 0])
    if not (observed := _wavelet_estimate(noisy * visible)) > 0.5 / 255:
        return 0.0
    noise = torch.randn(noisy.shape, generator=torch.Generator().manual_seed(0))
    sigma, clean, means = observed, _blurred(noisy), _blurred(noisy)
    for _ in range(_ITERATIONS):
        simulated = (clean + sigma * noise).clamp(0, 1)
        sigma *= observed / _wavelet_estimate(simulated * visible)
        clean = (clean + _blurred(means - _blurred(simulated))).clamp(0, 1)
    return round(255 * min(sigma, 1), 1)


def _wavelet_estimate(image: Tensor) -> float:
    from skimage.restoration import estimate_sigma  # Imports much of SciPy.

    with warnings.catch_warnings(action="ignore"):  # A flat picture has no coefficients to take a median of.
        return float(np.nan_to_num(estimate_sigma(image[0].numpy(), average_sigmas=True, channel_axis=0)))


def _blurred(image: Tensor) -> Tensor:
    return avg_pool2d(image, 7, stride=1, padding=3, count_include_pad=False)
