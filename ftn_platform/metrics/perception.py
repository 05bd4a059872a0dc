"""Measures of how natural an image looks, through lpips and pyiqa."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec

import torch
from torch import Tensor

from ftn_platform.errors import UserError
from ftn_platform.metrics.vgg import read_layers
from ftn_platform.metrics.weights import NIQE, NRQM

Compare = Callable[[Tensor, Tensor], Tensor]
"""From an output and its reference to a value for each image."""


def load_lpips(device: torch.device) -> Compare:
    from lpips import LPIPS, normalize_tensor

    # lpips ships its linear layers, and would fetch the backbone from another host than the Hub.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]):
        model = LPIPS(net="vgg", pnet_rand=True, verbose=False)
    weights = read_layers(5)
    model.net.load_state_dict({key: weights[key.partition(".")[2]] for key in model.net.state_dict()})
    model.to(device, memory_format=torch.channels_last)

    def features(images: Tensor) -> list[Tensor]:
        return [normalize_tensor(stage) for stage in model.net(model.scaling_layer(2 * images - 1))]

    cached = lru_cache(1)(features)  # An α-sweep compares many outputs with one reference, so this halves the work.

    def distance(output: Tensor, reference: Tensor) -> Tensor:
        stages = zip(model.lins, features(output), cached(reference), strict=True)
        return torch.stack([weigh((ours - theirs).square()).mean((1, 2, 3)) for weigh, ours, theirs in stages]).sum(0)

    return distance


def require_pyiqa() -> None:
    if find_spec("pyiqa") is None:
        raise UserError(
            "NIQE and the Perceptual Index need pyiqa, whose licence forbids commercial use. "
            "If that suits you, install this project with its `iqa` extra."
        )


def load_niqe(device: torch.device) -> Compare:
    from pyiqa.archs.niqe_arch import NIQE as Niqe

    niqe = Niqe(pretrained_model_path=str(NIQE.path()))
    return lambda output, reference: niqe(output).flatten()


def load_perceptual_index(device: torch.device) -> Compare:
    """Computes pyiqa's `pi` from its parts, since `pi` takes no path for weights. The border is already cropped."""
    from pyiqa.archs.niqe_arch import NIQE as Niqe
    from pyiqa.archs.nrqm_arch import NRQM as Nrqm

    niqe = Niqe(color_space="ycbcr", pretrained_model_path=str(NIQE.path()))
    nrqm = Nrqm(color_space="ycbcr", pretrained_model_path=str(NRQM.path()))
    return lambda output, reference: (10 - nrqm(output).flatten() + niqe(output).flatten()) / 2
