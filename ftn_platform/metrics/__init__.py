"""Image quality measures. Each takes float (B, C, H, W) images in [0, 1]."""

from ftn_platform.metrics.catalogue import METRICS, check_metrics
from ftn_platform.metrics.distortion import luma, psnr
from ftn_platform.metrics.vgg import VGG, Stage
from ftn_platform.metrics.weights import VGG16

__all__ = ["METRICS", "VGG", "VGG16", "Stage", "check_metrics", "luma", "psnr"]
