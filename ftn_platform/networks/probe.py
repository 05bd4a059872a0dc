"""Finding out what a network of the user's own needs, by running it on small images."""

import copy

import torch
from torch import nn

from ftn_platform.errors import UserError
from ftn_platform.networks.network import Architecture, Network, Traits

_SIDE = 64


def architecture_of(network: nn.Module) -> Architecture | None:
    """What rebuilds `network`, unless it is foreign, or a built-in one that was subclassed or edited."""
    if not isinstance(network, Network):
        return None
    with torch.random.fork_rng([]):
        rebuilt = network.architecture.build()
    return network.architecture if type(network) is type(rebuilt) and repr(network) == repr(rebuilt) else None


@torch.no_grad()
def traits(network: nn.Module) -> Traits:
    if architecture := architecture_of(network):
        return architecture.traits
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    colours = 1 if first is not None and first.in_channels == 1 else 3

    def output_shape(side: int, layout: torch.memory_format = torch.contiguous_format) -> object:
        probe = copy.deepcopy(network).to(memory_format=layout)
        try:
            return tuple(
                probe(next(probe.parameters()).new_zeros(2, colours, side, side).to(memory_format=layout)).shape
            )
        except Exception as error:  # A network can object in any way.
            return repr(error)

    outcome = output_shape(_SIDE)
    scales = [scale for scale in range(1, 17) if outcome == (2, colours, scale * _SIDE, scale * _SIDE)]
    if not scales:
        raise UserError(
            f"A network must turn a batch of images into images of the same or a whole multiple of their size. "
            f"For the shape {(2, colours, _SIDE, _SIDE)}, this one gives {outcome}."
        )
    fits = (
        step
        for step in (1, 2, 4, 8, 16, 32)
        if output_shape(_SIDE + step) == (2, colours, *[scales[0] * (_SIDE + step)] * 2)
    )
    return Traits(
        colours=colours,
        scale=scales[0],
        padding=next(fits, _SIDE),
        layout=torch.channels_last if output_shape(_SIDE, torch.channels_last) == outcome else torch.contiguous_format,
    )
