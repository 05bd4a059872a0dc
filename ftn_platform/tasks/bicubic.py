"""Bicubic resizing by a whole factor, as MATLAB's imresize does it."""

import torch
from torch import Tensor
from torch.nn import functional


def downscale(images: Tensor, factor: int) -> Tensor:
    """Downscales `images`, whose sides must be multiples of `factor`."""
    return _resize(images, margin=2 * factor, scale=1 / factor)


def upscale(images: Tensor, factor: int) -> Tensor:
    return _resize(images, margin=2, scale=factor)


def _resize(images: Tensor, margin: int, scale: float) -> Tensor:
    # With antialiasing torch has MATLAB's kernel, but MATLAB also mirrors the image at its edges.
    for side in (2, 3):
        length = images.shape[side]
        positions = torch.arange(-margin, length + margin, device=images.device) % (2 * length)
        images = images.index_select(side, torch.minimum(positions, 2 * length - 1 - positions))
    size = [round(length * scale) for length in images.shape[2:]]
    cut = round(margin * scale)
    return functional.interpolate(images, size, mode="bicubic", antialias=True)[..., cut:-cut, cut:-cut]
