"""The metrics that can be asked for by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import torch

from ftn_platform.errors import unknown
from ftn_platform.metrics import perception, weights
from ftn_platform.metrics.distortion import colour_shift, grey, luma, psnr, rmse, ssim
from ftn_platform.metrics.perception import Compare


@dataclass(frozen=True)
class Metric:
    protocol: str
    """Stored beside every score."""
    load: Callable[[torch.device], Compare]
    needs: tuple[Callable[[], object], ...] = ()
    """Each raises a `UserError` if something is missing."""
    smallest: int = 1
    """The minimum width and height of an image."""


def _of(measure: Compare, view: Callable[[torch.Tensor], torch.Tensor] = lambda x: x) -> Callable[..., Compare]:
    return lambda device: lambda output, reference: measure(view(output), view(reference))


_NIQE = (perception.require_pyiqa, weights.NIQE.path)

METRICS = {
    "psnr": Metric("dB, all channels", _of(psnr)),
    "psnr_y": Metric("dB, BT.601 studio-range Y", _of(psnr, luma)),
    "rmse": Metric("0-255 scale, BT.601 studio-range Y", _of(rmse, luma)),
    "ssim": Metric("8-bit grey, 11×11 Gaussian window, no downsampling", _of(ssim, grey), smallest=11),
    "ssim_y": Metric("BT.601 studio-range Y, 11×11 Gaussian window, no downsampling", _of(ssim, luma), smallest=11),
    "colour_shift": Metric("0-255 scale, (Cb, Cr) distance of 16×16 block means", _of(colour_shift)),
    "lpips": Metric("version 0.1, VGG16", cache(perception.load_lpips), (weights.VGG16.path,), smallest=16),
    "niqe": Metric("pyiqa's `niqe`", cache(perception.load_niqe), _NIQE, smallest=192),
    "pi": Metric(
        "(10 − NRQM + NIQE) / 2 through pyiqa, BT.601 Y",
        cache(perception.load_perceptual_index),
        (*_NIQE, weights.NRQM.path),
        smallest=192,
    ),
}


def check_metrics(names: Iterable[str]) -> None:
    """Makes sure that each metric exists and has its library and weights, fetching the weights if need be."""
    for name in names:
        if name not in METRICS:
            raise unknown("metric", name, METRICS)
        for need in METRICS[name].needs:
            need()
