"""Finding the files at a location."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from braceexpand import braceexpand
from upath import UPath

from ftn_platform import storage
from ftn_platform.data import transfer
from ftn_platform.errors import UserError
from ftn_platform.images import OTHER_SUFFIXES, SUFFIXES, is_hidden, is_image_name

MAX_EXPANSION = 100_000

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class File:
    name: str
    """The path below the location, with forward slashes."""
    address: str
    """It may hold credentials."""
    size: int | None
    version: str
    """Metadata that changes with the content, such as the modification time or ETag."""

    @property
    def stamp(self) -> str:
        return storage.fingerprint([self.name, storage.redact(self.address), self.size, self.version])

    def read(self) -> bytes:
        return transfer.read(self.address)


@dataclass(frozen=True)
class ImageFile:
    """An image on its way into shards, from a folder, an archive or a data set."""

    name: str
    size: int
    read: Callable[[], bytes]


def expand(location: str) -> list[str]:
    """The locations that a pattern such as `set-{000..009}.tar` stands for."""
    if "{" not in location or Path(location).expanduser().exists():
        return [location]
    try:
        locations = list(itertools.islice(braceexpand(location, escape=False), MAX_EXPANSION + 1))
    except ValueError:  # The braces are not in pairs.
        return [location]
    if len(locations) > MAX_EXPANSION:
        raise UserError(f"{storage.redact(location)} stands for over {MAX_EXPANSION} files. Narrow it.")
    return locations


def list_files(location: str) -> list[File]:
    """The file at `location`, or those below it that are not hidden, by name. A web server lists no folders."""
    if transfer.is_web(location):
        size, version = storage.retrying(location, lambda: transfer.probe(location))
        return [File(web_name(location), location, size, version)]
    root = existing(location)
    if storage.is_local(root):
        name = PurePosixPath(location).name  # A link's own name, for its target's may have no suffix.
        found = [local_file(name, Path(str(root)))] if root.is_file() else list(_walk_local(Path(str(root))))
    else:
        found = storage.retrying(root, lambda: list(_walk_remote(root)))
    return sorted(found, key=lambda file: file.name)


def existing(location: str) -> UPath:
    path = storage.locate(location)
    with storage.reaching(path):
        if not path.exists():
            raise UserError(f"{path} does not exist. Give a folder of images or of shards, or an archive.")
    return path


def web_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name


def images_among(files: Sequence[File]) -> list[File]:
    """The image files. Pictures in formats that cannot be read are counted in a warning."""
    suffixes = Counter(PurePosixPath(file.name).suffix.lower() for file in files)
    if others := [f"{suffixes[suffix]} {suffix}" for suffix in OTHER_SUFFIXES if suffix in suffixes]:
        log.warning("Files left out for their format: %s. Convert them to PNG or TIFF.", ", ".join(others))
    return [file for file in files if is_image_name(file.name)]


def no_images(location: str) -> UserError:
    return UserError(f"{storage.redact(location)} holds no images. They must end in {', '.join(SUFFIXES)}.")


def local_file(name: str, path: Path) -> File:
    status = path.stat() if path.exists() else path.lstat()  # A broken link is reported when it is read.
    return File(name, str(path), status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


def _walk_local(root: Path) -> Iterator[File]:
    # The workspace holds pictures of our own making, and a link may lead back to a folder already seen.
    seen = {storage.home().resolve(), root}
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_unlistable):
        # Real folders come first, so that they keep their names when a link beside them leads there too.
        for subfolder in sorted(subfolders, key=lambda name: (Path(folder, name).is_symlink(), name)):
            target = Path(folder, subfolder).resolve()
            if target in seen or is_hidden(subfolder):
                subfolders.remove(subfolder)
            seen.add(target)
        subfolders.sort()
        for path in (Path(folder, name) for name in names if not is_hidden(name)):
            yield local_file(path.relative_to(root).as_posix(), path)


def _unlistable(error: OSError) -> None:
    raise UserError(f"Cannot list {error.filename}: {error.strerror}.")


def _walk_remote(root: UPath) -> Iterator[File]:
    for path, details in root.fs.find(root.path, detail=True).items():
        name = path.removeprefix(root.path.rstrip("/")).strip("/")
        if not is_hidden(name):
            yield File(name or root.name, str(root / name), details["size"], str(sorted(details.items())))
