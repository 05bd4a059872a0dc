"""Opening a data source: a folder, archives, shards, a published set or a Hugging Face data set."""

import logging
import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from importlib import resources
from pathlib import Path

from upath import UPath

from ftn_platform import storage
from ftn_platform.data import transfer
from ftn_platform.data.archives import is_archive, read_archive, shuffled_order
from ftn_platform.data.downloads import PUBLISHED, local_copy
from ftn_platform.data.files import (
    File,
    ImageFile,
    existing,
    expand,
    images_among,
    list_files,
    local_file,
    no_images,
    web_name,
)
from ftn_platform.data.hub import HubSet
from ftn_platform.data.shard_format import MANIFEST, ImageSet, holds_shards, is_shard_name, open_shards
from ftn_platform.errors import UserError, unknown
from ftn_platform.images import is_image_name
from ftn_platform.progress import StepBars

# Photos that scikit-image ships; docs/data.md credits them.
SAMPLES = {
    "sample:train": ("astronaut.png", "coffee.png", "motorcycle_left.png", "ihc.png", "grass.png", "gravel.png"),
    "sample:validation": ("chelsea.png", "coins.png"),
    "sample:test": ("rocket.jpg", "camera.png"),
}
_NAMES = (*SAMPLES, *PUBLISHED)

Images = Generator[ImageFile, None, None]
Wanted = Callable[[str], bool]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    label: str
    """The location without its credentials."""
    stamp: str
    """A hash of the files' names, sizes and versions. It changes with the images, and needs none to be read."""
    images: Callable[[StepBars], Images]
    sharded: ImageSet | None = None
    """Set if the images are in shards of ours already."""


def check_source(location: str) -> None:
    """Refuses a location that does not exist, without listing it. Names and hf:// need no network."""
    place, _ = _split(location)
    if place.startswith("hf://"):
        HubSet.parse(place)
    elif transfer.is_web(first := expand(place)[0]):
        if not _is_web_file(first) and (first != place or "?" in first):
            raise UserError(
                f"{storage.redact(first)} has no archive's or image's suffix. Download it and give the file."
            )
        url = first if _is_web_file(first) else str(storage.locate(first) / MANIFEST)
        with storage.reaching(url):
            transfer.probe(url)
    elif not _is_name(place):
        existing(first)


def open_source(location: str) -> Source:
    """Lists what is at `location`. No image is read or downloaded before `images` is called."""
    check_source(location)
    place, pattern = _split(location)
    label = storage.redact(location)

    def wanted(name: str) -> bool:
        return fnmatchcase(name, pattern) or fnmatchcase(name, f"*/{pattern}")

    def source(identity: object, images: Callable[[StepBars], Images]) -> Source:
        return Source(label, storage.fingerprint([identity, pattern]), images)

    if place.startswith("hf://"):
        hub = HubSet.parse(place)
        version = hub.version()
        return source([place, version], lambda bars: (file for file in hub.images(version, bars) if wanted(file.name)))
    if place in PUBLISHED and _is_name(place):
        address = PUBLISHED[place].address  # What is published never changes, so a second use needs no network.
        return source(storage.redact(address), lambda bars: _from_archives(list_files(address), wanted, bars))
    if folder := _own_shards(place):
        whole = open_shards(folder)
        if not (chosen := whole.subset(entry for entry in whole.entries if wanted(entry.name))):
            raise no_images(label)
        identity = [(entry.name, entry.checksum, entry.digest) for entry in chosen.entries]
        return replace(source(identity, partial(_from_shards, chosen)), sharded=chosen)
    return source(*_listed(place, label, wanted))


def _listed(place: str, label: str, wanted: Wanted) -> tuple[list[str], Callable[[StepBars], Images]]:
    """The stamps and the reader of the images at `place` or, if it has none, of the archives there."""
    files = _files(place)
    images = [file for file in images_among(files) if wanted(file.name)]
    archives = [file for file in files if is_archive(file.name)]
    if images:
        if others := [file.name for file in archives if not is_shard_name(file.name)]:
            log.warning("%s holds images, so archives such as %s are left out.", label, others[0])
        return [file.stamp for file in images], partial(_from_files, images)
    if not archives:
        raise no_images(label)
    named = {Path(part).name for part in expand(place)}
    if ours := [file for file in archives if is_shard_name(file.name) and file.name not in named]:
        raise UserError(
            f"{label} holds {ours[0].name}, but is not a whole set of shards: it has no {MANIFEST}. "
            "Give the folder that has one, or finish the copy or the `ftn shards` that was interrupted."
        )
    return [file.stamp for file in archives], partial(_from_archives, archives, wanted)


def _split(location: str) -> tuple[str, str]:
    """`PLACE::PATTERN` takes only the images whose names match. The colons in an IPv6 host are not that."""
    place, *pattern = re.split(r"::(?![\w:]*\])", location, maxsplit=1)
    return place, pattern[0] if pattern else "*"


def _is_name(place: str) -> bool:
    """Whether `place` names a known data set. A local folder of that name takes precedence."""
    looks_named = place in _NAMES or place.startswith(tuple(f"{name.partition(':')[0]}:" for name in _NAMES))
    if not looks_named or Path(place).exists():
        return False
    if place not in _NAMES:
        raise unknown("data set", place, _NAMES)
    return True


def _is_web_file(url: str) -> bool:
    """Whether `url` names an archive or an image. Any other URL is taken to be a folder of our shards."""
    return is_archive(web_name(url)) or is_image_name(web_name(url))


def _own_shards(place: str) -> UPath | None:
    if _is_name(place) or expand(place) != [place]:
        return None
    if transfer.is_web(place):
        return None if _is_web_file(place) else storage.locate(place)
    return folder if holds_shards(folder := storage.locate(place)) else None


def _files(place: str) -> list[File]:
    if _is_name(place):
        return [local_file(name, Path(str(resources.files("skimage") / "data" / name))) for name in SAMPLES[place]]
    return [file for part in expand(place) for file in list_files(part)]


def _from_files(files: Sequence[File], bars: StepBars) -> Images:
    for done, file in enumerate(sorted(files, key=lambda file: shuffled_order(file.name)), 1):
        yield ImageFile(file.name, file.size or 0, file.read)
        bars.advance("images", done, len(files))


def _from_archives(archives: Sequence[File], wanted: Wanted, bars: StepBars) -> Images:
    """Remote archives are on the disk one at a time. Among several, each image's name begins with its archive's."""

    def advance(what: str, index: int, share: float) -> None:
        bars.advance(f"percent {what}", int(100 * (index + share) / len(archives)), 100)

    for index, archive in enumerate(archives):
        prefix = f"{archive.name}/" if len(archives) > 1 else ""
        with local_copy(archive, partial(advance, "downloaded", index)) as path:
            members = read_archive(path, archive.name, lambda name: is_image_name(name) and wanted(name))
            for name, content, share in members:
                yield ImageFile(prefix + name, len(content), partial(bytes, content))
                advance("sharded", index, share)
            advance("sharded", index, 1)


def _from_shards(images: ImageSet, bars: StepBars) -> Images:
    for done, (entry, content) in enumerate(images, 1):
        yield ImageFile(entry.name, entry.size, partial(bytes, content))
        bars.advance("images", done, len(images))
