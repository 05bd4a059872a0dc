"""Running a network on an image of any size in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ftn_platform.networks import Traits

TILE = 768


@dataclass(frozen=True)
class Span:
    """One side of a tile."""

    source: slice
    """What the network sees of the input."""
    keep: slice
    """The part of the network's output that the missing surroundings cannot have changed."""
    target: slice
    """Where that goes in the whole output."""


def spans(length: int, traits: Traits, tile: int) -> Iterator[Span]:
    """Even tiles of at most about `tile` output pixels, which overlap by the network's reach."""
    scale, unit = traits.scale, traits.multiple
    count = 1 if traits.reach is None else -(-length * scale // tile)
    size = -(-length // (count * unit)) * unit
    margin = -(-(traits.reach or 0) // unit) * unit
    for start in range(0, length, size):
        stop = min(start + size, length)
        first = max(start - margin, 0)
        yield Span(
            slice(first, min(stop + margin, length)),
            slice((start - first) * scale, (stop - first) * scale),
            slice(start * scale, stop * scale),
        )


def tiles(
    run: Callable[[slice, slice], Tensor], height: int, width: int, traits: Traits, tile: int = TILE
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The output piece by piece, with each piece's rows and columns. `run` processes part of the input."""
    for rows in spans(height, traits, tile):
        for columns in spans(width, traits, tile):
            yield rows.target, columns.target, run(rows.source, columns.source)[..., rows.keep, columns.keep]


def run_tiled(network: Callable[[Tensor], Tensor], x: Tensor, traits: Traits, tile: int = TILE) -> Tensor:
    """`network(x)`, computed in tiles."""
    count, channels, height, width = x.shape
    output = x.new_empty(count, channels, height * traits.scale, width * traits.scale)

    def run(rows: slice, columns: slice) -> Tensor:
        return network(x[..., rows, columns].contiguous(memory_format=torch.channels_last))

    for rows, columns, piece in tiles(run, height, width, traits, tile):
        output[..., rows, columns] = piece
    return output
