"""Webdataset shards with a manifest: writing them, and reading them back."""

import hashlib
import io
import itertools
import logging
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import torch
from upath import UPath
from webdataset import TarWriter
from webdataset.tariterators import tar_file_iterator

from ftn_platform import storage
from ftn_platform.data.sources import ImageFile, check_source, list_images
from ftn_platform.errors import UserError
from ftn_platform.images import decode

FORMAT = 1
MANIFEST = "manifest.json"
SHARD_BYTES = 64_000_000
_UNFINISHED = ".unfinished"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    """One image in a set of shards."""

    shard: str
    member: str
    """The file's name in the shard. It is generated, because webdataset splits keys at their first dot."""
    name: str
    height: int
    width: int
    digest: str
    """Of the decoded pixels, so it finds one image under two names or formats."""

    @property
    def area(self) -> int:
        return self.height * self.width


@dataclass(frozen=True)
class ImageSet:
    """Images in shards, in a fixed order."""

    folder: UPath
    entries: tuple[Entry, ...]

    def __len__(self) -> int:
        return len(self.entries)

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the pixels and their order, not on where they are."""
        return storage.fingerprint([entry.digest for entry in self.entries])

    def subset(self, entries: Iterable[Entry]) -> "ImageSet":
        """The set of just these `entries`, which keep this set's order."""
        return replace(self, entries=tuple(entries))

    def by_shard(self) -> Iterator[list[tuple[Entry, bytes]]]:
        """Each entry with its file's content, one shard at a time."""
        for shard, entries in itertools.groupby(self.entries, key=lambda entry: entry.shard):
            yield _read_shard(self.folder / shard, {entry.member: entry for entry in entries})

    def __iter__(self) -> Iterator[tuple[Entry, bytes]]:
        return itertools.chain.from_iterable(self.by_shard())


def open_shards(folder: UPath) -> ImageSet:
    """The set that `write_shards` left in `folder`."""
    manifest = storage.read_document(folder / MANIFEST, FORMAT)
    sizes = {PurePosixPath(file["name"]).name: file["size"] for file in folder.fs.ls(folder.path, detail=True)}
    for shard, size in manifest["shards"].items():
        if sizes.get(shard) != size:
            raise _damaged(folder / shard)
    for problem in manifest["skipped"][:10]:
        log.warning("Skipped: %s", problem)
    if skipped := len(manifest["skipped"]):
        log.warning("Unreadable files left out: %d. %s lists them.", skipped, folder / MANIFEST)
    return ImageSet(folder, tuple(Entry(**entry) for entry in manifest["images"]))


def shard_once(location: str, cache: UPath) -> ImageSet:
    """The images at `location`. Unless they are shards already, they are sharded below `cache` on first use."""
    check_source(location)
    if not location.startswith("sample:") and _holds_shards(path := storage.locate(location)):
        return open_shards(path)
    files = list_images(location)
    folder = cache / _stamp(files)
    with storage.lock(folder):
        if not (folder / MANIFEST).exists():
            log.info("Sharding %d images from %s", len(files), location)
        return write_shards(files, folder)


def write_shards(
    files: Sequence[ImageFile],
    folder: UPath,
    shard_bytes: int = SHARD_BYTES,
    advance: Callable[[], object] = lambda: None,
) -> ImageSet:
    """Copies `files` unchanged into shards in `folder`, leaving out the unreadable ones.

    The manifest is written last, so a set that has one is whole. `advance` is called once per file.
    """
    source = _stamp(files)
    if _holds_shards(folder) and storage.read_document(folder / MANIFEST, FORMAT)["source"] == source:
        return open_shards(folder)
    _claim(folder)
    skipped: list[str] = []
    entries: list[Entry] = []
    sizes: dict[str, int] = {}
    # Neighbours in a folder are often alike, and the pool holds neighbours in the shards.
    shuffled = sorted(files, key=lambda file: storage.fingerprint(file.name))
    images = _readable(shuffled, skipped, advance)
    for first in images:
        shard, buffer = f"shard-{len(sizes):06d}.tar", io.BytesIO()
        with TarWriter(buffer, mtime=0) as writer:
            for entry, content in itertools.chain([first], images):
                key, suffix = f"{len(entries):09d}", PurePosixPath(entry.name).suffix.lower()
                writer.write({"__key__": key, suffix[1:]: content, "json": {"name": entry.name}})
                entries.append(replace(entry, shard=shard, member=key + suffix))
                if buffer.tell() >= shard_bytes:
                    break
        storage.write_atomically(folder / shard, buffer.getvalue())
        sizes[shard] = buffer.tell()
    if not entries:
        raise UserError(f"None of the {len(files)} image files can be read. The first: {skipped[0]}")
    manifest = {"source": source, "shards": sizes, "images": list(map(asdict, entries)), "skipped": skipped}
    storage.write_document(folder / MANIFEST, FORMAT, manifest)
    (folder / _UNFINISHED).unlink()
    return open_shards(folder)


def _holds_shards(folder: UPath) -> bool:
    return (folder / MANIFEST).is_file() and any(folder.glob("shard-*.tar"))


def _stamp(files: Sequence[ImageFile]) -> str:
    return storage.fingerprint([(file.name, file.stamp) for file in files])


def _claim(folder: UPath) -> None:
    """Makes sure that `folder` holds nothing but what an interrupted run of ours left."""
    if (folder / _UNFINISHED).exists() and not (folder / MANIFEST).exists():
        for leftover in folder.glob("shard-*.tar"):
            leftover.unlink()
    elif folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise UserError(f"{folder} is not an empty folder. Choose another, or remove it first.")
    storage.write_atomically(folder / _UNFINISHED, b"")


def _readable(
    files: Sequence[ImageFile], skipped: list[str], advance: Callable[[], object]
) -> Iterator[tuple[Entry, bytes]]:
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as executor:
        for start in range(0, len(files), 8 * threads):
            for outcome in executor.map(_inspect, files[start : start + 8 * threads]):
                advance()
                if isinstance(outcome, str):
                    skipped.append(outcome)
                else:
                    yield outcome


def _inspect(file: ImageFile) -> tuple[Entry, bytes] | str:
    """The file's entry and content, or what is wrong with it."""
    try:
        content = file.read()
        pixels = decode(content, file.name).eight_bit(3)
    except UserError as error:
        return str(error)
    except (FileNotFoundError, PermissionError) as error:
        return f"{file.name} cannot be read: {error.strerror}."
    digest = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]
    return Entry("", "", file.name, pixels.shape[0], pixels.shape[1], digest), content


def _read_shard(path: UPath, wanted: dict[str, Entry]) -> list[tuple[Entry, bytes]]:
    # webdataset gets an open file, because it would run a `pipe:` address in a shell.
    try:
        with path.open("rb") as stream:
            members = itertools.islice(tar_file_iterator(stream, select_files=wanted.__contains__), len(wanted))
            found = [(wanted[member["fname"]], member["data"]) for member in members]
    except tarfile.TarError:
        raise _damaged(path) from None
    if len(found) < len(wanted):
        raise _damaged(path)
    return found


def _damaged(shard: UPath) -> UserError:
    return UserError(f"{shard} is missing or damaged. Copy it again, or remove {shard.parent} and shard anew.")
