"""The training, validation and test images of a job, checked against each other."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from upath import UPath

from ftn_platform.config import Data, Pair
from ftn_platform.data.copies import copies
from ftn_platform.data.pairs import PairedSet, pair_up
from ftn_platform.data.sharding import shard_once
from ftn_platform.data.shards import ImageSet
from ftn_platform.errors import UserError

MAX_HELD_OUT = 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    train: ImageSet
    validation: ImageSet
    test: ImageSet | None

    def named(self) -> dict[str, ImageSet]:
        return {name: images for name, images in vars(self).items() if images is not None}


def prepare_splits(data: Data, cache: UPath, pairs: Sequence[Pair] = (), scale: int = 1) -> Splits:
    """Shards what needs it. No image is in two splits, and every training image holds a patch."""
    locations = {"train": data.train, "validation": data.validation, "test": data.test}
    sets = {
        name: pair_up(shard_once(location, cache), pairs, scale, f"data.{name}")
        for name, location in locations.items()
        if location
    }
    train = sets["train"] = _large_enough(sets["train"], data.patch)
    for (first, ones), (second, others) in itertools.combinations(sets.items(), 2):
        if shared := sorted(entry.name for entry in copies(ones, others)):
            raise UserError(
                f"data.{first} and data.{second} share {_count(shared)}. "
                "Scores on images already seen mean nothing, so remove them from one of the two."
            )
    train, validation = (train, sets["validation"]) if data.validation else _hold_out(train)
    if isinstance(train, PairedSet) and (empty := [level for level in train.partners if not train.at(level)]):
        raise UserError(f"No pair is left to train level {empty[0]:g} on. Add pairs, or lower data.patch.")
    return Splits(train, validation, sets.get("test"))


def first_few(images: ImageSet, count: int) -> ImageSet:
    """The first `count` images, or of pairs the first `count` at each level."""
    kept = {entry for group in _by_level(images) for entry in group.entries[:count]}
    return images.subset(entry for entry in images.entries if entry in kept)


def _by_level(images: ImageSet) -> Sequence[ImageSet]:
    return [images.at(level) for level in images.partners] if isinstance(images, PairedSet) else [images]


def _large_enough(images: ImageSet, patch: int) -> ImageSet:
    usable = images.subset(entry for entry in images.entries if min(entry.height, entry.width) >= patch)
    if not usable:
        raise UserError(f"No image in data.train is {patch}×{patch} or larger. Lower data.patch.")
    if small := sorted(entry.name for entry in set(images.entries) - set(usable.entries)):
        log.warning("Left out of training, as smaller than the %d-pixel patch: %s.", patch, _count(small))
    return usable


def _hold_out(images: ImageSet) -> tuple[ImageSet, ImageSet]:
    """Chosen by their digests, so they come from all over the set. Their copies leave the training images too."""
    chosen: set[str] = set()
    for group in _by_level(images):
        digests = sorted({entry.digest for entry in group.entries})
        chosen.update(digests[: min(max(len(digests) // 10, 1), MAX_HELD_OUT)])
    held = images.subset(entry for entry in images.entries if entry.digest in chosen)
    seen = set(copies(held, images))
    if len(seen) == len(images):
        raise UserError("data.train has one usable image, so none can be held out. Set data.validation.")
    log.info("data.validation is not set, so %d of %d training images are held out.", len(held), len(images))
    return images.subset(entry for entry in images.entries if entry not in seen), held


def _count(names: list[str]) -> str:
    shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
    return f"{len(names)} image{'s' * (len(names) > 1)} ({shown})"
