"""The images in zip and tar files, read without unpacking."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath
from typing import IO, Self

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.images import check_file_size

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

Member = tuple[str, bytes, float]
"""A name, its content, and the share of the archive that has been read."""


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def read_archive(path: Path, name: str, wanted: Callable[[str], bool]) -> Iterator[Member]:
    """The `wanted` members of the archive at `path`, which users know as `name`. Nothing is written to disk."""
    try:
        with path.open("rb") as file:
            if name.lower().endswith(".zip"):
                yield from _zip_members(file, wanted)
            else:
                yield from _tar_members(file, path.stat().st_size, wanted)
    except (zipfile.BadZipFile, tarfile.TarError, BadGzipFile, zlib.error, lzma.LZMAError, EOFError):
        raise UserError(f"{name} is damaged or cut short. Download or copy it again.") from None
    except RuntimeError:  # zipfile raises it for a password and for an unsupported compression.
        raise UserError(f"{name} needs a password, or has a rare compression. Unpack it and give the folder.") from None


def shuffled_order(name: str) -> str:
    """A sort key that shuffles files. Adjacent files are often alike, and the pool loads runs of adjacent ones."""
    return storage.fingerprint(name)


def _zip_members(file: IO[bytes], wanted: Callable[[str], bool]) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        named = [(member.filename.replace("\\", "/"), member) for member in archive.infolist() if not member.is_dir()]
        chosen = sorted((pair for pair in named if wanted(pair[0])), key=lambda pair: shuffled_order(pair[0]))
        for done, (name, member) in enumerate(chosen, 1):
            check_file_size(member.file_size, name)
            yield name, archive.read(member), done / len(chosen)


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a missing or broken header for the end, so a cut archive would pass for a shorter one."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError from None


def _tar_members(file: IO[bytes], size: int, wanted: Callable[[str], bool]) -> Iterator[Member]:
    with tarfile.open(fileobj=file, tarinfo=_WholeHeader) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            name = PurePosixPath(member.name).as_posix()
            if member.isfile() and wanted(name) and (content := archive.extractfile(member)):
                check_file_size(member.size, name)
                yield name, content.read(), file.tell() / size
        while archive.fileobj.read(2**20):  # A compressed file's checksum is at its very end.
            pass
