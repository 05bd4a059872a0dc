"""Writing shards."""

import hashlib
import io
import itertools
import logging
import os
import tarfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
from upath import UPath
from webdataset import TarWriter

from ftn_platform import storage
from ftn_platform.data.duplicates import thumbnail
from ftn_platform.data.files import ImageFile, no_images
from ftn_platform.data.shard_format import (
    FORMAT,
    MANIFEST,
    Entry,
    ImageSet,
    Manifest,
    holds_shards,
    is_shard_name,
    open_shards,
    read_manifest,
    shard_name,
    write_manifest,
)
from ftn_platform.data.sources import Source, open_source
from ftn_platform.errors import UserError
from ftn_platform.images import MAX_FILE_BYTES, check_file_size, decode, format_of
from ftn_platform.progress import StepBars

SHARD_BYTES = 64_000_000
_UNFINISHED = ".unfinished"
_THREADS = min(2 * (os.cpu_count() or 1), 16)  # More than the cores, as some wait for a disk or a bucket.

log = logging.getLogger(__name__)


def shard_once(location: str, cache: UPath) -> ImageSet:
    """The images at `location`. Unless they are shards already, they are sharded below `cache` on first use."""
    source = open_source(location)
    if source.sharded:
        return source.sharded
    folder = cache / storage.fingerprint([FORMAT, source.stamp])
    with storage.lock(folder):
        if not holds_shards(folder):
            log.info("Sharding %s", source.label)
            _write(source, folder, SHARD_BYTES)
    return open_shards(folder)


def write_shards(location: str, folder: UPath, shard_bytes: int = SHARD_BYTES) -> ImageSet:
    """Copies the images at `location` unchanged into shards in `folder`, leaving out the unreadable ones."""
    source = open_source(location)
    if not (holds_shards(folder) and read_manifest(folder).source == source.stamp):
        with storage.reaching(folder):
            _mark_unfinished(folder)
        _write(source, folder, shard_bytes)
        (folder / _UNFINISHED).unlink()
    return open_shards(folder)


def _mark_unfinished(folder: UPath) -> None:
    """Marks `folder` as being written. It must be empty, except for an interrupted run's shards, which are removed."""
    if (folder / _UNFINISHED).exists() and not (folder / MANIFEST).exists():
        for leftover in [file for file in folder.iterdir() if is_shard_name(file.name)]:
            leftover.unlink()
    elif folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder. Choose another, or remove it first.")
    storage.write_atomically(folder / _UNFINISHED, b"")


def _write(source: Source, folder: UPath, shard_bytes: int) -> None:
    """Writes the shards and then the manifest, so a folder that has a manifest is complete.

    One source always gives the same bytes, so machines that write it to one bucket at once do no harm.
    """
    manifest = Manifest(source.stamp, [], [], [])
    with StepBars() as bars, closing(source.images(bars)) as files:
        images = _readable(files, manifest.skipped)
        for first in images:
            _add_shard(manifest, folder, itertools.chain([first], images), shard_bytes)
    if manifest.skipped and not manifest.images:
        raise UserError(
            f"None of the {len(manifest.skipped)} image files can be read. The first: {manifest.skipped[0]}"
        )
    if not manifest.images:
        raise no_images(source.label)
    write_manifest(folder, manifest)


def _add_shard(manifest: Manifest, folder: UPath, images: Iterator[tuple[Entry, bytes]], shard_bytes: int) -> None:
    """Takes as many `images` as fill one shard."""
    shard, buffer, entries = len(manifest.shards), io.BytesIO(), {}
    with TarWriter(buffer, mtime=0) as writer:
        for index, (entry, content) in enumerate(images, len(manifest.images)):
            kind = format_of(content)
            assert kind is not None
            # The key is a number, because webdataset would split a name at its first dot.
            key, suffix = f"{index:09d}", kind.suffixes[0]
            writer.write({"__key__": key, suffix[1:]: content, "json": {"name": entry.name}})
            entries[key + suffix] = entry
            if buffer.tell() >= shard_bytes:
                break
    content = buffer.getvalue()
    storage.write_atomically(folder / shard_name(shard), content)
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        offsets = {member.name: member.offset_data for member in tar}
    manifest.images.extend(replace(entry, shard=shard, offset=offsets[name]) for name, entry in entries.items())
    manifest.shards.append(len(content))


def _readable(files: Iterable[ImageFile], skipped: list[str]) -> Iterator[tuple[Entry, bytes]]:
    """Decodes in parallel, in order, and only a few files ahead."""
    with ThreadPoolExecutor(_THREADS) as executor:
        futures = (executor.submit(_inspect, file) for file in files)
        ahead: deque[Future[tuple[Entry, bytes] | str]] = deque(itertools.islice(futures, 2 * _THREADS))
        while ahead:
            outcome = ahead.popleft().result()
            ahead.extend(itertools.islice(futures, 1))
            if isinstance(outcome, str):
                skipped.append(outcome)
            else:
                yield outcome


def _inspect(file: ImageFile) -> tuple[Entry, bytes] | str:
    """The file's entry and content, or what is wrong with it. A lost connection is not the file's fault."""
    name = storage.printable(file.name)
    try:
        content = file.read() if file.size <= MAX_FILE_BYTES else b""
    except (FileNotFoundError, PermissionError) as error:
        return f"{name} cannot be read: {error.strerror}."
    try:
        check_file_size(file.size, name)
        pixels = decode(content, name).eight_bit(3)
    except UserError as error:
        return str(error)
    digest = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]
    height, width, _ = pixels.shape
    return Entry(name, height, width, digest, thumbnail(pixels), zlib.crc32(content), len(content), 0, 0), content
