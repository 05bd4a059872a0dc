"""Measures of the distance from a reference image, one value for each image of a batch."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_PSNR = 100.0

# Rows give Y, Cb and Cr as MATLAB's rgb2ycbcr does: BT.601 in studio range, without the offsets.
_YCBCR = torch.tensor([[65.481, 128.553, 24.966], [-37.797, -74.203, 112.0], [112.0, -93.786, -18.214]]) / 255


def luma(images: Tensor) -> Tensor:
    """Y, from 16/255 to 235/255 and not rounded. Grey images stay as they are."""
    return images if images.shape[1] == 1 else _ycbcr(images)[:, :1] + 16 / 255


def grey(images: Tensor) -> Tensor:
    """What MATLAB's rgb2gray gives for an 8-bit image."""
    return images if images.shape[1] == 1 else (_ycbcr(images)[:, :1] * (255**2 / 219)).round() / 255


def psnr(output: Tensor, reference: Tensor) -> Tensor:
    """In dB over all channels. Identical images give `MAX_PSNR`, which keeps means finite."""
    return (-20 * (rmse(output, reference) / 255).log10()).clamp(max=MAX_PSNR)


def rmse(output: Tensor, reference: Tensor) -> Tensor:
    """The root mean squared error, on the 0-255 scale."""
    return 255 * (output - reference).square().mean(dim=(1, 2, 3)).sqrt()


def ssim(output: Tensor, reference: Tensor) -> Tensor:
    """Wang et al. 2004 for one channel: an 11×11 Gaussian window of σ 1.5, where it fits, with no downsampling."""
    window = torch.exp(-((torch.arange(11, device=output.device) - 5) ** 2) / (2 * 1.5**2))
    window = (window / window.sum()).expand(5, 1, 1, 11)
    # Centring keeps the variances accurate in single precision.
    x, y = output - 0.5, reference - 0.5
    moments = torch.cat([x, y, x * x, y * y, x * y], dim=1)
    mean_x, mean_y, xx, yy, xy = functional.conv2d(
        functional.conv2d(moments, window, groups=5), window.mT, groups=5
    ).unbind(1)
    structure = (2 * (xy - mean_x * mean_y) + 0.03**2) / (xx - mean_x**2 + yy - mean_y**2 + 0.03**2)
    mean_x, mean_y = mean_x + 0.5, mean_y + 0.5
    brightness = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return (brightness * structure).mean(dim=(1, 2))


def colour_shift(output: Tensor, reference: Tensor) -> Tensor:
    """The mean (Cb, Cr) distance between 16×16 block averages, on the 0-255 scale. It sees colour casts, not noise."""
    blocks = functional.avg_pool2d(output - reference, 16, ceil_mode=True).expand(-1, 3, -1, -1)
    return 255 * _ycbcr(blocks)[:, 1:].norm(dim=1).mean(dim=(1, 2))


def _ycbcr(images: Tensor) -> Tensor:
    return torch.einsum("oc,bchw->bohw", _YCBCR.to(images), images)
