"""A model's record of its data, from which the promotion gate finds its validation images."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Self

from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Evaluation, Pipeline, Settings
from ftn_platform.data import ImageSet, Splits

FORMAT = 1
TAG = "ftn.validation"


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
    def of(cls, pipeline: Pipeline, splits: Splits) -> Self:
        options = pipeline.evaluation
        held_out = None if pipeline.data.validation else {entry.digest for entry in splits.validation.entries}
        return cls(
            shards=place_of(splits.validation),
            held_out=None if held_out is None else tuple(sorted(held_out)),
            fingerprint=splits.validation.fingerprint,
            images=options.validation_images,
            crop=options.validation_crop,
            train_shards=None if splits.train is splits.validation else place_of(splits.train),
            test_shards=place_of(splits.test) if splits.test else None,
        )

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> Self:
        if TAG not in tags:
            return cls()
        return cls(**storage.parse_document(UPath(TAG), FORMAT, tags[TAG].encode()))

    @classmethod
    def from_record(cls, record: Mapping[str, Any] | None) -> Self:
        return cls.from_tags({TAG: json.dumps(record)} if record else {})

    def record(self) -> dict[str, Any]:
        """As a saved model holds it."""
        return {"format": FORMAT, **self.model_dump(mode="json", exclude_none=True)}

    def tags(self) -> dict[str, str]:
        return {TAG: json.dumps(self.record())}


def place_of(images: ImageSet) -> str:
    folder, home = PurePath(str(images.folder)), str(storage.locate(storage.home()))
    return folder.relative_to(home).as_posix() if folder.is_relative_to(home) else str(images.folder)
