"""Decoded images, and their conversion to and from the tensors that networks take."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ftn_platform.images.metadata import Metadata

SCREEN_DPI = (72.0, 72.0)

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Picture:
    """An upright image, with the transparency, profile and metadata that are written back with it."""

    pixels: np.ndarray
    """(H, W, 1) or (H, W, 3), uint8 or uint16."""
    opacity: np.ndarray | None = None
    """(H, W, 1), of the same type."""
    profile: bytes | None = None
    """The ICC profile."""
    dpi: tuple[float, float] = SCREEN_DPI
    """Horizontal and vertical."""
    metadata: Metadata | None = None
    """As the input file had it. `encode` corrects it for these pixels."""

    def is_grey(self) -> bool:
        """Whether all channels are equal. A few rows settle it for nearly every colour photo."""
        return all((rows[..., 1:] == rows[..., :1]).all() for rows in (self.pixels[::64], self.pixels))

    def eight_bit(self, channels: int) -> np.ndarray:
        """The pixels as uint8 with 1 or 3 channels."""
        pixels = to_eight_bits(self.pixels)
        if pixels.shape[2] > channels:
            return np.rint(pixels @ _LUMA).astype(np.uint8)[..., None]
        return pixels if pixels.shape[2] == channels else pixels.repeat(channels, axis=2)


def to_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """The nearest uint8 values."""
    return pixels if pixels.dtype == np.uint8 else (pixels // 257 + (pixels % 257 > 128)).astype(np.uint8)


def to_tensor(pixels: np.ndarray) -> Tensor:
    """(H, W, C) integers as float (1, C, H, W) in [0, 1]."""
    return torch.from_numpy(pixels.astype(np.float32)).div_(np.iinfo(pixels.dtype).max).permute(2, 0, 1)[None]


def to_pixels(image: Tensor, dtype: np.dtype | type[np.integer] = np.uint8) -> np.ndarray:
    """Float (1, C, H, W) as (H, W, C) integers, clipped and rounded."""
    scaled = image[0].clamp(0, 1).mul_(np.iinfo(dtype).max).round_()
    return scaled.permute(1, 2, 0).cpu().numpy().astype(dtype, order="C")


def quantise(images: Tensor) -> Tensor:
    """The values that `images` would have after saving as 8-bit files."""
    return images.clamp(0, 1).mul(255).round().div(255)
