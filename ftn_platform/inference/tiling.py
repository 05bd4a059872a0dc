"""Running a network on an image of any size in bounded memory."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from ftn_platform.inference.feeding import feed
from ftn_platform.inference.statistics import Moments, SharedStatistics
from ftn_platform.networks import Traits

TILE = 512


@dataclass(frozen=True)
class Span:
    """One side of a tile, in input pixels."""

    source: slice
    """What the network sees."""
    own: slice
    """The part of that which the missing surroundings cannot affect."""
    unit: int
    """The network pads its input to a multiple of this."""

    def target(self, scale: int) -> slice:
        """Where the tile's own part goes in the whole output."""
        return slice(self.own.start * scale, self.own.stop * scale)

    def keep(self, length: int, padded: bool = False) -> slice:
        """The tile's own part of an output, or of `padded` features, that is `length` long."""
        seen = self.source.stop - self.source.start
        seen += -seen % self.unit if padded else 0
        start, stop = ((end - self.source.start) * length // seen for end in (self.own.start, self.own.stop))
        return slice(start, None if self.own.stop == self.source.stop else stop)


def spans(length: int, traits: Traits, tile: int) -> list[Span]:
    """Even tiles of at most about `tile` output pixels, which overlap by the network's reach."""
    unit = traits.multiple
    margin = -(-(traits.reach or 0) // unit) * unit
    whole = traits.reach is None or length <= tile // traits.scale + margin
    count = 1 if whole else -(-length * traits.scale // tile)
    size = -(-length // (count * unit)) * unit
    return [
        Span(
            slice(max(start - margin, 0), min(start + size + margin, length)),
            slice(start, min(start + size, length)),
            unit,
        )
        for start in range(0, length, size)
    ]


def tiles(
    run: Callable[[slice, slice], Tensor], height: int, width: int, traits: Traits, tile: int = TILE
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The output piece by piece, with each piece's rows and columns. `run` processes part of the input."""
    # Sharing statistics among tiles costs several passes, so it pays to do without for longer.
    if traits.normalises and height * width <= 9 * tile**2:
        tile = max(height, width)
    grid = list(itertools.product(spans(height, traits, tile), spans(width, traits, tile)))
    statistics = _whole_image_statistics(run, grid) if traits.normalises and len(grid) > 1 else None
    for rows, columns in grid:
        with nullcontext() if statistics is None else SharedStatistics(statistics):
            output = run(rows.source, columns.source)
        piece = output[..., rows.keep(output.shape[-2]), columns.keep(output.shape[-1])]
        yield rows.target(traits.scale), columns.target(traits.scale), piece


def _whole_image_statistics(run: Callable[[slice, slice], Tensor], grid: list[tuple[Span, Span]]) -> list[Moments]:
    """Each normalisation's input depends on the ones before it, so each takes a pass over the tiles."""
    known: list[Moments] = []
    while True:
        parts = []
        for rows, columns in grid:
            features = SharedStatistics(known).next_input(partial(run, rows.source, columns.source))
            if features is None:
                return known
            height, width = features.shape[-2:]
            parts.append(Moments.of(features[..., rows.keep(height, True), columns.keep(width, True)]))
        known.append(Moments.pooled(parts))


def run_tiled(network: Callable[[Tensor], Tensor], x: Tensor, traits: Traits, tile: int = TILE) -> Tensor:
    """`network(x)`, computed in tiles."""
    count, channels, height, width = x.shape
    output = x.new_empty(count, channels, height * traits.scale, width * traits.scale)

    def run(rows: slice, columns: slice) -> Tensor:
        return feed(network, traits, x[..., rows, columns])

    for rows, columns, piece in tiles(run, height, width, traits, tile):
        output[..., rows, columns] = piece
    return output
