"""The record by which a registered version's validation images are found again."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Self

from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Evaluation, Settings
from ftn_platform.data import ImageSet, open_shards, pair_up, shard_once
from ftn_platform.data.copies import copies
from ftn_platform.data.splits import first_few
from ftn_platform.errors import UserError
from ftn_platform.tasks import Task
from ftn_platform.workflow.plan import Job

FORMAT = 1
TAG = "ftn.validation"

_CURE = "Name validation images with --data."


class Validation(Settings):
    shards: str | None = None
    """Where the images are; relative if inside the workspace, which can be moved."""
    held_out: tuple[str, ...] | None = None
    """The images' digests, if they are a few among the training images."""
    fingerprint: str | None = None
    images: int = Evaluation().validation_images
    crop: int = Evaluation().validation_crop
    train_shards: str | None = None
    test_shards: str | None = None

    @classmethod
    def of(cls, job: Job) -> Self:
        splits, options = job.splits, job.pipeline.evaluation
        held_out = None if job.pipeline.data.validation else {entry.digest for entry in splits.validation.entries}
        return cls(
            shards=_place(splits.validation),
            held_out=None if held_out is None else tuple(sorted(held_out)),
            fingerprint=splits.validation.fingerprint,
            images=options.validation_images,
            crop=options.validation_crop,
            train_shards=_place(splits.train),
            test_shards=_place(splits.test) if splits.test else None,
        )

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Self:
        if TAG not in tags:
            return cls()
        return cls(**storage.parse_document(UPath(TAG), FORMAT, tags[TAG].encode()))

    def tags(self) -> dict[str, str]:
        return {TAG: json.dumps({"format": FORMAT, **self.model_dump(exclude_none=True)})}

    def open(self, task: Task | None) -> ImageSet:
        """The very images that calibrated and ranked the version."""
        if self.shards is None:
            raise UserError(f"This version does not record its validation images. {_CURE}")
        if (images := _open(self.shards)) is None:
            raise UserError(f"This version's validation images, in {self.shards}, are out of reach. {_CURE}")
        images = _paired(images, task, self.shards)
        if self.held_out:
            images = images.subset(entry for entry in images.entries if entry.digest in self.held_out)
        if images.fingerprint != self.fingerprint:
            raise UserError(f"The images in {self.shards} have changed since this version was validated. {_CURE}")
        return first_few(images, self.images)


def other_images(location: str, task: Task | None, tags: Mapping[str, Mapping[str, str]]) -> ImageSet:
    """The images at `location`, unless a version was trained or tested on them. `tags` are by address."""
    images = _paired(shard_once(location, storage.locate(storage.home()) / "shards"), task, "--data")
    for address, own in tags.items():
        record = Validation.from_tags(own)
        if images.fingerprint == own.get("ftn.data.test") or _shares(record.test_shards, images):
            raise UserError(f"--data holds test images of {address}, which must not choose a model. Give others.")
        if images.fingerprint == own.get("ftn.data.train") or _shares(record.train_shards, images, record.held_out):
            raise UserError(f"--data holds training images of {address}. Give images that it has not seen.")
    return images


def _shares(place: str | None, images: ImageSet, held_out: tuple[str, ...] | None = None) -> bool:
    seen = _open(place) if place else None
    return bool(seen and {entry.digest for entry in copies(images, seen)} - set(held_out or ()))


def _paired(images: ImageSet, task: Task | None, label: str) -> ImageSet:
    return pair_up(images, task.folders, task.enlargement, label) if task else images


def _place(images: ImageSet) -> str:
    folder, home = PurePath(str(images.folder)), str(storage.locate(storage.home()))
    return folder.relative_to(home).as_posix() if folder.is_relative_to(home) else str(images.folder)


def _open(place: str) -> ImageSet | None:
    try:
        return open_shards(storage.locate(place if "://" in place else storage.home() / place))
    except (UserError, OSError):
        return None
