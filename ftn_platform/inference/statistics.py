"""Giving each tile the whole image's statistics, for networks with global pooling or normalisation."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import instance_norm

from ftn_platform.inference.spans import Span
from ftn_platform.methods import fixed_call_order
from ftn_platform.networks import Moments, ReplacedStatistics

Run = Callable[[slice, slice], Tensor]
"""Gives the network's output for some rows and columns of the input."""

# The estimates are final once a pass over the tiles moves the output by less than half an 8-bit step.
_TOLERANCE = 0.5 / 255


@dataclass(frozen=True)
class _Axis:
    """How one side of a layer's features lies over the input."""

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
        if had_estimates and check and (shared(*check[:2]) - check[2]).abs().max() < _TOLERANCE:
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
