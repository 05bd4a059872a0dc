"""Image quality measures. Each takes float (B, C, H, W) images in [0, 1]."""

from ftn_platform.metrics.distortion import psnr

__all__ = ["psnr"]
