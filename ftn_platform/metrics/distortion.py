"""Measures of the distance from a reference image."""

from torch import Tensor

MAX_PSNR = 100.0


def psnr(output: Tensor, reference: Tensor) -> Tensor:
    """Per image, in dB over all channels. Identical images give `MAX_PSNR`, which keeps means finite."""
    error = (output - reference).square().mean(dim=(1, 2, 3))
    return (-10 * error.log10()).clamp(max=MAX_PSNR)
