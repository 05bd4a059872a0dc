"""Giving a network its input in the form that it needs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from ftn_platform.networks import Traits


def run_padded(network: Callable[..., Tensor], traits: Traits, x: Tensor, *maps: Tensor) -> Tensor:
    """`network(x, *maps)` in full single precision, on a copy of `x`, which some networks overwrite."""
    height, width = x.shape[-2:]
    x = x.clone(memory_format=traits.layout)
    if any(extra := (0, -width % traits.padding, 0, -height % traits.padding)):
        x, maps = pad(x, extra, "replicate"), tuple(pad(plane, extra, "replicate") for plane in maps)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return network(x, *maps)[..., : height * traits.scale, : width * traits.scale]
