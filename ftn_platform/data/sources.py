"""Finding the image files at a location."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError, unknown
from ftn_platform.images import SUFFIXES, is_image_name

# Photos that scikit-image ships; docs/data.md credits them.
SAMPLES = {
    "sample:train": (
        "astronaut.png",
        "coffee.png",
        "motorcycle_left.png",
        "ihc.png",
        "grass.png",
        "gravel.png",
    ),
    "sample:validation": ("chelsea.png", "coins.png"),
    "sample:test": ("rocket.jpg", "camera.png"),
}


@dataclass(frozen=True)
class ImageFile:
    name: str
    """The path below the source, with forward slashes."""
    stamp: str
    """Changes when the content does, and costs no reading."""
    read: Callable[[], bytes]


def check_source(location: str) -> None:
    """Refuses a location that does not exist, without listing it."""
    if location.startswith("sample:"):
        if location not in SAMPLES:
            raise unknown("sample set", location, SAMPLES)
    elif not (path := storage.locate(location)).exists():
        raise UserError(f"{path} does not exist. Give a folder of images or of shards.")


def list_images(location: str) -> list[ImageFile]:
    """The image files at or below `location`, by name."""
    check_source(location)
    if location in SAMPLES:
        found = [_local(name, Path(str(files("skimage") / "data" / name))) for name in SAMPLES[location]]
    else:
        path = storage.locate(location)
        found = list(_walk_local(Path(str(path))) if storage.is_local(path) else _walk_remote(path))
    if not found:
        raise UserError(f"{location} holds no images. They must end in {', '.join(SUFFIXES)}.")
    return sorted(found, key=lambda file: file.name)


def _local(name: str, path: Path) -> ImageFile:
    status = path.stat() if path.exists() else path.lstat()  # A broken link is reported when it is read.
    return ImageFile(name, f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}", path.read_bytes)


def _walk_local(root: Path) -> Iterator[ImageFile]:
    if root.is_file() and root.suffix.lower() in SUFFIXES:
        yield _local(root.name, root)
    # The workspace holds pictures of our own making, and a link may lead back to a folder already seen.
    seen = {storage.home().resolve(), root}
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_unlistable):
        for subfolder in sorted(subfolders):
            target = Path(folder, subfolder).resolve()
            if target in seen or subfolder.startswith("."):
                subfolders.remove(subfolder)
            seen.add(target)
        subfolders.sort()
        for path in (Path(folder, name) for name in names):
            if is_image_name(name := path.relative_to(root).as_posix()):
                yield _local(name, path)


def _unlistable(error: OSError) -> None:
    if not isinstance(error, NotADirectoryError):
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.")


def _walk_remote(root: UPath) -> Iterator[ImageFile]:
    for path, details in root.fs.find(root.path, detail=True).items():
        name = path.removeprefix(root.path).strip("/")
        if is_image_name(name or root.name):
            yield ImageFile(name or root.name, f"{root} {sorted(details.items())}", (root / name).read_bytes)
