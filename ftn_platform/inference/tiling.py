"""Running a network on an image of any size in bounded memory.

Tiles overlap by the network's receptive radius. With global pooling or normalisation, each tile is given the whole
image's statistics. Where tiles can only approximate the whole image's output, neighbours are cross-faded.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import instance_norm, pad

from ftn_platform.methods import fixed_call_order
from ftn_platform.networks import Moments, ReplacedStatistics, Traits

TILE = 512

# An image fits whole if its largest activation has at most this many values per pixel of a tile: 600 MB by default.
_MAX_UNTILED_VALUES = 576

Run = Callable[[slice, slice], Tensor]
"""Gives the network's output for some rows and columns of the input."""

# The estimates are final once a pass over the tiles moves the output by less than half an 8-bit step.
_STATISTICS_TOLERANCE = 0.5 / 255


def run_padded(network: Callable[..., Tensor], traits: Traits, x: Tensor, *maps: Tensor) -> Tensor:
    """Runs `network(x, *maps)` without TF32, on a padded copy of `x`, which some networks modify in place."""
    height, width = x.shape[-2:]
    x = x.clone(memory_format=traits.layout)
    if any(extra := (0, -width % traits.padding, 0, -height % traits.padding)):
        x, maps = pad(x, extra, "replicate"), tuple(pad(plane, extra, "replicate") for plane in maps)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return network(x, *maps)[..., : height * traits.scale, : width * traits.scale]


@dataclass(frozen=True)
class Span:
    """The extent of a tile along one axis, in input pixels."""

    source: slice
    """The network's input, including the overlap."""
    own: slice
    """The tile without the overlap."""
    fade: int
    """The output fades into the next tile's over this many pixels on each side of their boundary."""

    @property
    def is_first(self) -> bool:
        return self.own.start == 0

    @property
    def is_last(self) -> bool:
        return self.own.stop == self.source.stop

    def target(self, scale: int) -> slice:
        """The part of the whole output that is finished once this tile has run."""
        stop = self.own.stop if self.is_last else self.own.stop - self.fade
        return slice(max(self.own.start - self.fade, 0) * scale, stop * scale)

    def used(self, scale: int) -> slice:
        """The part of this tile's output that is used: its target, and then what the next tile fades from."""
        start, stop = max(self.own.start - self.fade, 0), self.own.stop + self.fade
        return slice((start - self.source.start) * scale, (stop - self.source.start) * scale)


def spans(length: int, traits: Traits, tile: int) -> list[Span]:
    """Splits an axis into even tiles of about `tile` output pixels or less, overlapping by the receptive radius."""
    unit = traits.multiple
    margin = -(-(traits.reach or 1) // unit) * unit
    whole = traits.reach is None or length <= max(tile // traits.scale, unit) + margin
    count = 1 if whole else -(-length * traits.scale // tile)
    size = -(-length // (count * unit)) * unit
    return [
        Span(
            slice(max(start - margin, 0), min(start + size + margin, length)),
            slice(start, min(start + size, length)),
            0 if traits.local else min(margin, size) // 2,
        )
        for start in range(0, length, size)
    ]


def tiles(run: Run, height: int, width: int, traits: Traits, tile: int = TILE) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yields the output in pieces, each with its rows and columns. `run` processes part of the input.

    It may be called several times for the same part. Each output pixel is in exactly one piece.
    """
    # Avoid tiling if memory allows: global pooling needs several passes, and a non-local network is approximated.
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


@dataclass(frozen=True)
class _Axis:
    """The mapping from input pixels to a layer's features, along one axis."""

    ratio: float
    """Features per input pixel."""
    border: float
    """Features before the first pixel. Real-CUGAN, for one, pads its input and then uses unpadded convolutions."""

    def own(self, span: Span) -> slice:
        """The features of a tile that belong to no other."""
        ends = span.own.start, span.own.stop
        start, stop = (round(self.border + (end - span.source.start) * self.ratio) for end in ends)
        return slice(None if span.is_first else max(start, 0), None if span.is_last else stop)


class _Stopped(Exception):
    """Ends a run of the network early."""


def with_whole_image_statistics(run: Run, rows: Sequence[Span], columns: Sequence[Span], unit: int) -> Run:
    """`run`, with the statistics of the image that these tiles cover in place of those of its own input.

    Each layer's statistics depend on the earlier ones, so they are found by iteration. A pass runs every tile with the
    current estimates and measures new ones, which makes at least one more layer exact. Pooling converges in a few
    passes, however many layers there are. Under instance normalisation errors would grow from layer to layer, so a
    pass stops at the first one that has no estimate.
    """
    axes = _feature_axes(run, rows, columns, unit)
    estimates: dict[int, Moments] = {}

    def shared(rows: slice, columns: slice) -> Tensor:
        return _run_with(run, rows, columns, lambda index, *_: estimates.get(index))

    def measure(row: Span, column: Span, first: int, totals: dict[int, Moments]) -> Tensor | None:
        """Adds the tile's moments, from the layer `first` on, to `totals`. Returns its output, if it got that far."""

        def provide(index: int, features: Tensor, function: Any) -> Moments | None:
            if index in axes and index >= first:
                own = features[..., axes[index][0].own(row), axes[index][1].own(column)]
                if own.numel():
                    moments = Moments.of(own)
                    totals[index] = Moments.pooled([totals[index], moments]) if index in totals else moments
                if function is instance_norm and index not in estimates:
                    raise _Stopped
            return estimates.get(index)

        try:
            return _run_with(run, row.source, column.source, provide)
        except _Stopped:
            return None

    for first in axes:
        totals: dict[int, Moments] = {}
        # Convergence is checked on the tile with the most detail, where the statistics show most.
        most_detail, check = -1.0, None
        for row in rows:
            for column in columns:
                output = measure(row, column, first, totals)
                if output is not None and (detail := output.diff().abs().mean().item()) > most_detail:
                    most_detail, check = detail, (row.source, column.source, output)
        had_estimates = bool(estimates)
        estimates.update(totals)
        if had_estimates and check and (shared(*check[:2]) - check[2]).abs().max() < _STATISTICS_TOLERANCE:
            break
    return shared


def _run_with(run: Run, rows: slice, columns: slice, provide: Callable[[int, Tensor, Any], Moments | None]) -> Tensor:
    """`run(rows, columns)`, where `provide` gives each layer's statistics. Layers are numbered as they are called."""
    calls = itertools.count()
    with fixed_call_order(), ReplacedStatistics(lambda *call: provide(next(calls), *call)):
        return run(rows, columns)


def _feature_axes(run: Run, rows: Sequence[Span], columns: Sequence[Span], unit: int) -> dict[int, list[_Axis]]:
    """The axes of each layer that pools over the image, from the shapes of its features at two sizes of input."""

    def shapes(sides: Sequence[int]) -> list[Sequence[int]]:
        seen: list[Sequence[int]] = []
        _run_with(run, slice(0, sides[0]), slice(0, sides[1]), lambda _, features, __: seen.append(features.shape[2:]))
        return seen

    larger = [side[0].source.stop // unit * unit if side[1:] else side[0].source.stop for side in (rows, columns)]
    smaller = [length - unit if side[1:] else length for length, side in zip(larger, (rows, columns), strict=True)]
    return {
        index: [
            _Axis(ratio := (long - short) / unit, (long - ratio * length) / 2)
            for long, short, length in zip(large, small, larger, strict=True)
        ]
        for index, (large, small) in enumerate(zip(shapes(larger), shapes(smaller), strict=False))
        if large != small  # Otherwise it pools over a window or a kernel.
    }
