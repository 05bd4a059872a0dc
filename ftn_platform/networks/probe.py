"""Finding out what a network that is not ours needs, by running it on small images."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from ftn_platform.errors import UserError
from ftn_platform.networks.network import Architecture, Network, Traits

_SIDE = 64

M = TypeVar("M", bound=nn.Module)


def architecture_of(network: nn.Module) -> Architecture | None:
    """What rebuilds `network`, unless it is foreign, or a built-in one that was subclassed or edited."""
    if not isinstance(network, Network):
        return None
    with torch.random.fork_rng([]):
        rebuilt = network.architecture.build_for(network.state_dict())
    same = type(network) is type(rebuilt) and repr(network) == repr(rebuilt)
    return network.architecture if same else None


def is_built_in(network: nn.Module) -> bool:
    """Whether its code is ours, so that its habits are known."""
    return type(network).__module__.startswith("ftn_platform.") and hasattr(network, "stages")


def clone(network: M) -> M:
    """A deep copy. torch alone refuses one of a layer that holds derived weights, as under `weight_norm`."""
    derived = {
        id(value): value.detach().clone()
        for layer in network.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, derived)


def noise(network: nn.Module, *shape: int) -> Tensor:
    """An input for `network` that is the same each time."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(next(network.parameters()))


def input_colours(network: nn.Module) -> int:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    guesses = (1, 3) if first is not None and first.in_channels == 1 else (3, 1)
    return next((colours for colours in guesses if isinstance(_outcome(network, colours), tuple)), guesses[0])


def traits(network: nn.Module) -> Traits:
    if isinstance(network, Network) and architecture_of(network):
        return network.traits
    colours = input_colours(network)
    outcome = _outcome(network, colours)
    scales = [scale for scale in range(1, 17) if outcome == (2, colours, scale * _SIDE, scale * _SIDE)]
    if not scales:
        raise UserError(
            f"A network must turn a batch of images into images of the same or a whole multiple of their size. "
            f"For the shape {(2, colours, _SIDE, _SIDE)}, this one gives {outcome}."
        )
    fits = (
        step
        for step in (1, 2, 4, 8, 16, 32)
        if _outcome(network, colours, _SIDE + step) == (2, colours, *[scales[0] * (_SIDE + step)] * 2)
    )
    return Traits(colours=colours, scale=scales[0], padding=next(fits, _SIDE), layout=fastest_layout(network, colours))


def fastest_layout(network: nn.Module, colours: int) -> torch.memory_format:
    works = isinstance(_outcome(network, colours, _SIDE, torch.channels_last), tuple)
    return torch.channels_last if works else torch.contiguous_format


@torch.no_grad()
def measure_reach(network: nn.Module, colours: int, most: int) -> int:
    """How far to the right a change in a strip's first columns shows, with a margin, up to `most`."""
    x = noise(network, 1, colours, 16, 32 + most)
    changed = torch.cat([1 - x[..., :16], x[..., 16:]], dim=3)
    probe = clone(network).to(memory_format=torch.contiguous_format)
    moved = (probe(x) != probe(changed)).any(dim=(0, 1, 2))
    furthest = int(moved.cumsum(0).argmax()) * x.shape[3] // len(moved) - 15
    return min(max(furthest, 0) * 5 // 4 + 2, most)


@torch.no_grad()
def _outcome(
    network: nn.Module, colours: int, side: int = _SIDE, layout: torch.memory_format = torch.contiguous_format
) -> tuple[int, ...] | str:
    """The shape of the output for two square images, or the error."""
    try:
        probe = clone(network).to(memory_format=layout)
        return tuple(probe(noise(probe, 2, colours, side, side).to(memory_format=layout)).shape)
    except Exception as error:  # A network can object in any way.
        return repr(error)
