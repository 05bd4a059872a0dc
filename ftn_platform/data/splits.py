"""The training, validation and test images of a job, checked against each other."""

import itertools
import logging
from dataclasses import dataclass

from upath import UPath

from ftn_platform.config import Data
from ftn_platform.data.shards import ImageSet, shard_once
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


def prepare_splits(data: Data, cache: UPath) -> Splits:
    """Shards what needs it. No image is in two splits, and every training image holds a patch."""
    train = _large_enough(shard_once(data.train, cache), data.patch)
    if data.validation:
        validation = shard_once(data.validation, cache)
    else:
        train, validation = _hold_out(train)
    splits = Splits(train, validation, shard_once(data.test, cache) if data.test else None)
    for (first, ones), (second, others) in itertools.combinations(splits.named().items(), 2):
        digests = {entry.digest for entry in ones.entries}
        if shared := sorted(entry.name for entry in others.entries if entry.digest in digests):
            raise UserError(
                f"data.{first} and data.{second} share {_count(shared)}. "
                "Scores on images already seen mean nothing, so remove them from one of the two."
            )
    return splits


def _large_enough(images: ImageSet, patch: int) -> ImageSet:
    usable = images.subset(entry for entry in images.entries if min(entry.height, entry.width) >= patch)
    if not usable:
        raise UserError(f"No image in data.train is {patch}×{patch} or larger. Lower data.patch.")
    if small := sorted(entry.name for entry in set(images.entries) - set(usable.entries)):
        log.warning("Left out of training, as smaller than the %d-pixel patch: %s.", patch, _count(small))
    return usable


def _hold_out(images: ImageSet) -> tuple[ImageSet, ImageSet]:
    digests = list(dict.fromkeys(entry.digest for entry in images.entries))
    if len(digests) < 2:
        raise UserError("data.train has one usable image, so none can be held out. Set data.validation.")
    held = set(digests[-min(max(len(digests) // 10, 1), MAX_HELD_OUT) :])
    log.info("data.validation is not set, so %d of %d training images are held out.", len(held), len(images))
    return (
        images.subset(entry for entry in images.entries if entry.digest not in held),
        images.subset(entry for entry in images.entries if entry.digest in held),
    )


def _count(names: list[str]) -> str:
    shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
    return f"{len(names)} image{'s' * (len(names) > 1)} ({shown})"
