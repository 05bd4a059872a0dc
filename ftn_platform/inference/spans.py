"""Dividing one side of an image into overlapping tiles."""

from dataclasses import dataclass

from ftn_platform.networks import Traits


@dataclass(frozen=True)
class Span:
    """One side of a tile, in input pixels."""

    source: slice
    """What the network sees."""
    own: slice
    """The part of that which belongs to no other tile."""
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
    """Even tiles of at most about `tile` output pixels, which overlap by the network's reach."""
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
