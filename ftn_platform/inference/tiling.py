"""Running a network on an image of any size in bounded memory."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ftn_platform.inference.feeding import run_padded
from ftn_platform.inference.spans import Span, spans
from ftn_platform.inference.statistics import Run, with_whole_image_statistics
from ftn_platform.networks import Traits

TILE = 512

# An image fits whole if its largest activation has at most this many values per pixel of a tile: 600 MB by default.
_MAX_UNTILED_VALUES = 576


def tiles(run: Run, height: int, width: int, traits: Traits, tile: int = TILE) -> Iterator[tuple[slice, slice, Tensor]]:
    """The output piece by piece, with each piece's rows and columns. `run` processes part of the input.

    It may be called several times for the same part. Each output pixel is in exactly one piece.
    """
    # Tiles cost a network that pools several passes, and only approximate one that is not local.
    if (traits.pools or not traits.local) and height * width * traits.activations <= _MAX_UNTILED_VALUES * tile**2:
        tile = max(height, width) * traits.scale
    rows, columns = spans(height, traits, tile), spans(width, traits, tile)
    if traits.pools and len(rows) * len(columns) > 1:
        run = with_whole_image_statistics(run, rows, columns, traits.multiple)

    scale = traits.scale
    above: list[Tensor | None] = [None] * len(columns)
    for row in rows:
        left = None
        for index, column in enumerate(columns):
            piece = run(row.source, column.source)[..., row.used(scale), column.used(scale)]
            piece, left = _cross_fade(left, piece, column, scale, dim=-1)
            piece, above[index] = _cross_fade(above[index], piece, row, scale, dim=-2)
            yield row.target(scale), column.target(scale), piece


def _cross_fade(before: Tensor | None, piece: Tensor, span: Span, scale: int, dim: int) -> tuple[Tensor, Tensor | None]:
    """Fades from `before` into the start of `piece`. Returns the finished part, and what the next tile fades from."""
    if not span.fade:
        return piece, None
    if before is not None:
        overlap = before.shape[dim]
        ramp = ((torch.arange(overlap) + 0.5) / overlap).to(piece).view(-1, *[1] * (-1 - dim))
        start, rest = piece.tensor_split([overlap], dim)
        piece = torch.cat([before.lerp(start, ramp), rest], dim)
    target = span.target(scale)
    finished, rest = piece.tensor_split([target.stop - target.start], dim)
    return finished, rest.clone()  # A view would keep the whole tile in memory.


def run_tiled(network: Callable[[Tensor], Tensor], x: Tensor, traits: Traits, tile: int = TILE) -> Tensor:
    """`network(x)`, computed in tiles."""
    count, channels, height, width = x.shape
    output = x.new_empty(count, channels, height * traits.scale, width * traits.scale)

    def run(rows: slice, columns: slice) -> Tensor:
        return run_padded(network, traits, x[..., rows, columns])

    for rows, columns, piece in tiles(run, height, width, traits, tile):
        output[..., rows, columns] = piece
    return output
