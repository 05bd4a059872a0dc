"""The training, validation and test images of a job, checked against each other."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from upath import UPath

from ftn_platform.config import Data, Pair
from ftn_platform.data.duplicates import duplicates
from ftn_platform.data.groups import Groups
from ftn_platform.data.pairs import PairedSet, pair_up
from ftn_platform.data.shard_format import ImageSet
from ftn_platform.data.sharding import shard_once
from ftn_platform.errors import UserError

MAX_HELD_OUT_GROUPS = 16
# The share of the images that may be held out, unless even the smallest group is larger.
_MAX_HELD_OUT = 0.25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    train: ImageSet
    validation: ImageSet
    test: ImageSet | None

    def named(self) -> dict[str, ImageSet]:
        return {name: images for name, images in vars(self).items() if images is not None}


def prepare_splits(data: Data, cache: UPath, pairs: Sequence[Pair] = (), scale: int = 1) -> Splits:
    """Shards what needs it. Only blank images are in two splits, and every training image holds a patch."""
    locations = {"train": data.train, "validation": data.validation, "test": data.test}
    sets = {
        name: pair_up(shard_once(location, cache), pairs, scale, f"data.{name}")
        for name, location in locations.items()
        if location
    }
    train = sets["train"] = _large_enough(sets["train"], data.patch)
    for (first, ones), (second, others) in itertools.combinations(sets.items(), 2):
        if shared := sorted(entry.name for entry in duplicates(ones, others)):
            raise UserError(
                f"data.{first} and data.{second} share {_count(shared)}. "
                "Scores on images already seen mean nothing, so remove them from one of the two."
            )
    train, validation = (train, sets["validation"]) if data.validation else _hold_out(train)
    if isinstance(train, PairedSet) and (empty := [level for level in train.partners if not train.at(level)]):
        raise UserError(f"No pair is left to train level {empty[0]:g} on. Add pairs, or lower data.patch.")
    splits = Splits(train, validation, sets.get("test"))
    log.info("%s", _describe(splits, held_out=not data.validation))
    return splits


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
    """The training and the validation images. Each image is in one of the two, with all that are similar to it."""
    groups = Groups(images)
    chosen = {digest for level in _by_level(images) for digest in _held_out_digests(level, groups)}
    train = images.subset(entry for entry in images.entries if entry.digest not in chosen)
    if not train:
        what = "one usable image" if len(images) == 1 else f"{len(images)} images of one scene"
        raise UserError(f"data.train has {what}, so none can be held out. Set data.validation, or add other images.")
    return train, images.subset(entry for entry in images.entries if entry.digest in chosen)


def _held_out_digests(images: ImageSet, groups: Groups) -> set[str]:
    """Whole groups, until they hold a tenth of the images. In the order of digests, they come from all over the set."""
    digests = {entry.digest for entry in images.entries}
    taken: set[frozenset[str]] = set()
    too_large: dict[frozenset[str], int] = {}
    count = 0
    for digest in sorted(digests):
        if (group := groups.of(digest)) in taken or group in too_large:
            continue
        size = len(group & digests)
        if count + size > max(_MAX_HELD_OUT * len(digests), 1):
            too_large[group] = size
            continue
        taken.add(group)
        count += size
        if count >= len(digests) // 10 or len(taken) == MAX_HELD_OUT_GROUPS:
            break
    return set().union(*(taken or sorted(too_large, key=too_large.__getitem__)[:1]))


def _describe(splits: Splits, held_out: bool) -> str:
    train, validation = _images(len(splits.train)), _images(len(splits.validation))
    if not held_out:
        return f"Training on {train}. Validating on {validation}."
    names = sorted(entry.name for entry in splits.validation.entries)
    return f"Training on {train}. Validating on {_count(names)}, held out as data.validation is not set."


def _images(count: int) -> str:
    return f"{count} image{'s' * (count > 1)}"


def _count(names: list[str]) -> str:
    shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
    return f"{_images(len(names))} ({shown})"
