"""A folder of bounded size for what was fetched from remote shards."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter, ValidationError

from ftn_platform import storage
from ftn_platform.config import Size
from ftn_platform.errors import UserError


@dataclass(frozen=True)
class Cache:
    """Processes may share one. It only saves time, so a full or read-only disk is no error."""

    folder: Path
    limit: int

    @classmethod
    def of_workspace(cls) -> Self:
        size = os.environ.get("FTN_CACHE_SIZE") or "10GB"
        with suppress(ValidationError):
            limit = int(TypeAdapter(Size).validate_python(size))
            if not 0 < limit < 10**6 or size.strip()[-1].isalpha():  # A bare 50 is not meant as bytes.
                return cls(storage.home() / "cache", limit)
        raise UserError(f"FTN_CACHE_SIZE is '{size}'. Set it to a size such as 50GB or 1.5GB, or to 0.")

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            os.utime(self.folder / key)
            return (self.folder / key).read_bytes()
        return None

    def put(self, key: str, content: bytes) -> None:
        """Makes room first, by removing what has gone unused the longest."""
        if len(content) > self.limit:
            return
        with suppress(OSError), storage.lock(storage.locate(self.folder)):
            self.folder.mkdir(exist_ok=True)
            room = self.limit - len(content)
            for file in sorted(os.scandir(self.folder), key=lambda file: file.stat().st_mtime_ns, reverse=True):
                room -= file.stat().st_size
                if room < 0:
                    Path(file).unlink()
            storage.write_to_disk(storage.locate(self.folder / key), content)
