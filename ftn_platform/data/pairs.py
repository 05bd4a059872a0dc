"""Clean images that each have a degraded one at one or more levels."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ftn_platform import storage
from ftn_platform.config import Pair
from ftn_platform.data.pairing import match_names
from ftn_platform.data.shards import Entry, ImageSet
from ftn_platform.errors import UserError
from ftn_platform.images import decode


@dataclass(frozen=True)
class PairedSet(ImageSet):
    """Its entries are the clean images."""

    partners: Mapping[float, Mapping[Entry, Entry]] = field(default_factory=dict, repr=False)
    """For each level, the degraded image of each clean one."""
    scale: int = 1

    @cached_property
    def fingerprint(self) -> str:
        digests = [
            [level, [(entry.digest, partners[entry].digest) for entry in self.entries if entry in partners]]
            for level, partners in self.partners.items()
        ]
        return storage.fingerprint(digests)

    def at(self, level: float) -> "PairedSet":
        """The pairs of one level."""
        partners = self.partners.get(level, {})
        entries = tuple(entry for entry in self.entries if entry in partners)
        return replace(self, entries=entries, partners={level: partners})

    def degraded(self, entry: Entry, level: float, channels: int) -> np.ndarray:
        """The 8-bit pixels of the partner of `entry`."""
        ((partner, content),) = self.subset([self.partners[level][entry]])
        return decode(content, partner.name).eight_bit(channels)


def pair_up(images: ImageSet, pairs: Sequence[Pair], scale: int, label: str) -> ImageSet:
    """The `pairs` among `images`, matched by their names."""
    if not pairs or isinstance(images, PairedSet):
        return images
    partners = {pair.level: match_names(images.entries, pair, scale, label) for pair in pairs}
    for one, other in itertools.combinations(pairs, 2):
        if one.degraded == one.clean == other.degraded == other.clean:
            raise UserError(
                f"Levels {one.level:g} and {other.level:g} both take all their images from {one.clean}, so they are "
                "the same. Choose each side with a pattern, such as 'photos/*_noisy.png' and 'photos/*_gt.png'."
            )
    entries = tuple(entry for entry in images.entries if any(entry in level for level in partners.values()))
    return PairedSet(images.folder, entries, images.cache, partners, scale)
