"""Clean images that each have a degraded one at one or more levels."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from ftn_platform import storage
from ftn_platform.config import Pair
from ftn_platform.data.shards import Entry, ImageSet
from ftn_platform.errors import UserError
from ftn_platform.images import decode

log = logging.getLogger(__name__)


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

    def degraded(self, entry: Entry, level: float, colours: int) -> np.ndarray:
        """The 8-bit pixels of the partner of `entry`."""
        ((partner, content),) = self.subset([self.partners[level][entry]])
        return decode(content, partner.name).eight_bit(colours)


def pair_up(images: ImageSet, pairs: Sequence[Pair], scale: int, label: str) -> ImageSet:
    """The `pairs` among `images`, matched by their paths inside each folder, whatever their formats."""
    if not pairs or isinstance(images, PairedSet):
        return images
    partners = {}
    for pair in pairs:
        degraded, clean = (_inside(images.entries, folder, label) for folder in (pair.degraded, pair.clean))
        if not (shared := degraded.keys() & clean.keys()):
            raise UserError(
                f"No image in {pair.degraded} of {label} has the name of one in {pair.clean}: they start with "
                f"{min(degraded)} and {min(clean)}. Give the two images of a pair the same name."
            )
        if lonely := sorted(degraded[name].name for name in degraded.keys() - shared):
            log.warning("Left out, as they have no clean image: %d, such as %s.", len(lonely), lonely[0])
        partners[pair.level] = {clean[name]: _fitting(degraded[name], clean[name], scale) for name in sorted(shared)}
    entries = tuple(entry for entry in images.entries if any(entry in level for level in partners.values()))
    return PairedSet(images.folder, entries, images.cache, partners, scale)


def _inside(entries: Iterable[Entry], folder: str, label: str) -> dict[PurePosixPath, Entry]:
    root = PurePosixPath(folder.replace("\\", "/"))
    found: dict[PurePosixPath, Entry] = {}
    for entry in entries:
        if (path := PurePosixPath(entry.name)).is_relative_to(root):
            name = path.relative_to(root).with_suffix("")
            if name in found:
                raise UserError(f"{found[name].name} and {entry.name} would belong to one pair. Remove one.")
            found[name] = entry
    if not found:
        raise UserError(f"{label} has no images in {folder}. The folders in task.pairs are paths inside it.")
    return found


def _fitting(degraded: Entry, clean: Entry, scale: int) -> Entry:
    if (degraded.height, degraded.width) != (clean.height // scale, clean.width // scale):
        raise UserError(
            f"{degraded.name} is {degraded.width}×{degraded.height} and {clean.name} is {clean.width}×{clean.height}, "
            f"which does not fit task.scale={scale}."
        )
    return degraded
