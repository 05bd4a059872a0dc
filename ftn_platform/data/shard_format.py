"""Webdataset shards with a manifest, and reading them.

Reading is by byte range, so nothing in a shard is ever parsed, unpacked or run.
"""

import itertools
import logging
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError
from upath import UPath

from ftn_platform import storage
from ftn_platform.data import transfer
from ftn_platform.data.cache import Cache
from ftn_platform.errors import UserError

FORMAT = 1
MANIFEST = "manifest.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Entry:
    """One image in a set of shards."""

    name: str
    height: PositiveInt
    width: PositiveInt
    digest: str
    """A hash of the decoded pixels, so it is equal for one image under two names or formats."""
    thumbnail: str
    """A few grey values in hexadecimal, which barely move when the image is saved again."""
    checksum: int
    """CRC-32 of the file."""
    size: PositiveInt
    shard: NonNegativeInt
    """A number and not a name, so that no manifest can point outside its folder."""
    offset: NonNegativeInt

    @property
    def area(self) -> int:
        return self.height * self.width


@dataclass(frozen=True)
class Manifest:
    source: str
    """The `stamp` of the source that was sharded."""
    shards: list[int]
    """The size of each shard, in bytes."""
    images: list[Entry]
    skipped: list[str]
    """What is wrong with each file that was left out."""


@dataclass(frozen=True)
class ImageSet:
    """Images in shards, in a fixed order."""

    folder: UPath
    entries: tuple[Entry, ...] = field(repr=False)
    cache: Cache | None = None

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the images' pixels and order. It does not depend on where they are stored."""
        return storage.fingerprint([entry.digest for entry in self.entries])

    def subset(self, entries: Iterable[Entry]) -> Self:
        """The set of just these `entries`, which keep this set's order."""
        return replace(self, entries=tuple(entries))

    def by_shard(self) -> Iterator[list[tuple[Entry, bytes]]]:
        """Each entry with its file's content, one shard at a time."""
        for shard, entries in itertools.groupby(self.entries, key=lambda entry: entry.shard):
            yield self._read(self.folder / shard_name(shard), list(entries))

    def __iter__(self) -> Iterator[tuple[Entry, bytes]]:
        return itertools.chain.from_iterable(self.by_shard())

    def _read(self, shard: UPath, entries: list[Entry]) -> list[tuple[Entry, bytes]]:
        start, stop = min(entry.offset for entry in entries), max(entry.offset + entry.size for entry in entries)
        key = storage.fingerprint([(entry.offset, entry.checksum, entry.digest) for entry in entries])
        if self.cache and (images := _split(self.cache.get(key) or b"", start, entries)):
            return images
        try:
            span = transfer.read(str(shard), start, stop)
        except FileNotFoundError:
            raise _damaged(shard) from None
        if not (images := _split(span, start, entries)):
            raise _damaged(shard)
        if self.cache:
            self.cache.put(key, span)
        return images


def shard_name(index: int) -> str:
    return f"ftn-{index:06d}.tar"


def is_shard_name(name: str) -> bool:
    return re.fullmatch(r"ftn-\d{6,}\.tar", PurePosixPath(name).name) is not None


def holds_shards(folder: UPath) -> bool:
    """Whether `folder` has our manifest and shards. Other tools also write a manifest.json."""
    with storage.reaching(folder):
        return (folder / MANIFEST).exists() and any(map(is_shard_name, _sizes(folder)))


def write_manifest(folder: UPath, manifest: Manifest) -> None:
    storage.write_document(folder / MANIFEST, FORMAT, asdict(manifest))


def read_manifest(folder: UPath) -> Manifest:
    """The manifest of a whole set. Where shards can be listed, each is checked for its size."""
    path = folder / MANIFEST
    try:
        manifest = TypeAdapter(Manifest).validate_python(storage.parse_document(path, FORMAT, transfer.read(str(path))))
    except ValidationError:
        raise _damaged(path) from None
    if not manifest.images:
        raise _damaged(path)
    if not transfer.is_web(str(folder)):
        sizes = storage.retrying(folder, lambda: _sizes(folder))
        for index, size in enumerate(manifest.shards):
            if sizes.get(shard_name(index)) != size:
                raise _damaged(folder / shard_name(index))
    return manifest


def open_shards(folder: UPath) -> ImageSet:
    """The set that `write_shards` left in `folder`."""
    manifest = read_manifest(folder)
    for problem in manifest.skipped[:10]:
        log.warning("Skipped: %s", problem)
    if manifest.skipped:
        log.warning("Unreadable files left out: %d. %s lists them.", len(manifest.skipped), folder / MANIFEST)
    return ImageSet(folder, tuple(manifest.images), None if storage.is_local(folder) else Cache.of_workspace())


def _sizes(folder: UPath) -> dict[str, int]:
    # A link is listed with its own size, and not its target's.
    files = (folder.fs.info(file["name"]) if file.get("islink") else file for file in folder.fs.ls(folder.path, True))
    return {PurePosixPath(file["name"]).name: file["size"] for file in files}


def _split(span: bytes, start: int, entries: list[Entry]) -> list[tuple[Entry, bytes]] | None:
    """The files in the part of a shard that begins at `start`, unless one of them is damaged."""
    images = [(entry, span[entry.offset - start : entry.offset - start + entry.size]) for entry in entries]
    return images if all(zlib.crc32(content) == entry.checksum for entry, content in images) else None


def _damaged(file: UPath) -> UserError:
    return UserError(f"{file} is missing or damaged. Copy it again, or remove {file.parent} and shard anew.")
