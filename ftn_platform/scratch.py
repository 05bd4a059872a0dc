"""Where to put files that can be made again, such as the shards of a test set, when the workspace is read-only."""

import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from upath import UPath

from ftn_platform import storage


def is_writable(path: Path) -> bool:
    """Whether this user can write to `path`, or can create it if it does not exist."""
    return os.access(next(place for place in (path, *path.parents) if place.exists()), os.W_OK)


def scratch_folder(name: str) -> UPath:
    """The workspace's folder `name` or, if that is read-only, one that is removed when this process ends."""
    own = storage.home() / name
    return storage.locate(own if is_writable(own) else Path(_temporary().name, name))


@cache
def _temporary() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="ftn-")
