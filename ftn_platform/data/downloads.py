"""Data sets by name, and downloads that resume."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ftn_platform import storage
from ftn_platform.data import transfer
from ftn_platform.data.files import File
from ftn_platform.errors import UserError
from ftn_platform.scratch import scratch_folder

_DIV2K = "https://data.vision.ee.ethz.ch/cvl/DIV2K"
# COCO's own host name is an alias of this bucket, and has no certificate.
_COCO = "https://s3.amazonaws.com/images.cocodataset.org/zips"


@dataclass(frozen=True)
class Published:
    folder: str
    name: str

    @property
    def address(self) -> str:
        """`FTN_MIRROR` names a folder or URL that holds the publishers' files under their own names."""
        return f"{(os.environ.get('FTN_MIRROR') or self.folder).rstrip('/')}/{self.name}"


PUBLISHED = {
    "div2k": Published(_DIV2K, "DIV2K_train_HR.zip"),
    "div2k:validation": Published(_DIV2K, "DIV2K_valid_HR.zip"),
    "coco": Published(_COCO, "train2014.zip"),
    "coco:validation": Published(_COCO, "val2014.zip"),
}


@contextmanager
def local_copy(file: File, advance: Callable[[float], None]) -> Iterator[Path]:
    """The file on this disk. A download is removed once it has been used, and kept if the work is interrupted.

    `advance` is given the share that has arrived.
    """
    if "://" not in file.address:
        yield Path(file.address)
        return
    # The stamp holds the file's version, so what is there already is the start of this very file.
    target = Path(str(scratch_folder("downloads")), f"{file.stamp}.partial")
    with storage.lock(storage.locate(target)):
        while not storage.retrying(file.address, lambda: _extend(file, target, advance)):
            pass
        try:
            yield target
        except UserError:
            target.unlink()  # It may have been damaged on the way.
            raise
        target.unlink()


def _extend(file: File, target: Path, advance: Callable[[float], None]) -> bool:
    """Continues a download, and returns whether it is complete. It raises only if this attempt got no bytes."""
    with target.open("ab") as copy:
        start = copy.tell()
        try:
            for block in transfer.blocks(file.address, start):
                copy.write(block)
                advance(copy.tell() / file.size if file.size else 0)
            if copy.tell() < (file.size or 0):
                raise ConnectionError("the download was cut short")
        except Exception:
            if copy.tell() == start:
                raise
            return False
    return True
