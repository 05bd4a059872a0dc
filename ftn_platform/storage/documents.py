"""Atomic writes, versioned JSON documents, file locks and fingerprints."""

import hashlib
import json
import os
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock
from upath import UPath

from ftn_platform.errors import DamagedError, UserError
from ftn_platform.storage.addresses import home, is_local
from ftn_platform.storage.retries import retrying, retrying_full_disk


def write_atomically(path: UPath, content: bytes) -> None:
    """After this call or a crash in it, `path` holds either all of `content` or what it held before."""
    if path.protocol in ("http", "https"):
        raise UserError(f"{path.parent} is a web address, which can only be read. Write to a folder or to s3://.")
    if not is_local(path):
        # An object appears only when its upload is complete.
        retrying(path, lambda: path.fs.pipe_file(path.path, content))
    else:
        retrying_full_disk(lambda: write_to_disk(path, content))


def write_to_disk(path: UPath, content: bytes) -> None:
    """As `write_atomically`, for a local path and in one attempt."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(str(path.parent), f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(str(path))
    finally:
        partial.unlink(missing_ok=True)


def keep_copy(folder: UPath, name: str, content: bytes) -> UPath:
    """Stores `content` below `folder`, at a path that follows from it. A damaged copy there is replaced."""
    copy = folder / hashlib.sha256(content).hexdigest()[:16] / name
    if not retrying(copy, lambda: copy.exists() and copy.read_bytes() == content):
        write_atomically(copy, content)
    return copy


def document(version: int, content: dict[str, Any]) -> bytes:
    return json.dumps({"format": version, **content}, indent=1).encode()


def write_document(path: UPath, version: int, content: dict[str, Any]) -> None:
    write_atomically(path, document(version, content))


def read_document(path: UPath, version: int) -> dict[str, Any]:
    """The content of a JSON file that `write_document` wrote in format `version`."""
    return parse_document(path, version, retrying(path, path.read_bytes))


def parse_document(path: UPath, version: int, text: bytes) -> dict[str, Any]:
    """As `read_document`, for the `text` that was read from `path`."""
    try:
        content = json.loads(text)
        found = content.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedError(f"{path} is damaged, or ftn did not write it.") from None
    check_format(path, found, version)
    return content


def check_format(path: UPath, found: object, version: int) -> None:
    """A release reads its own version of a format, and every earlier one."""
    if str(found) not in map(str, range(1, version + 1)):
        raise UserError(f"{path} has format {found}, and this release reads {version}. Upgrade ftn-platform.")


def lock(path: UPath, timeout: float = -1) -> AbstractContextManager[object]:
    """A file lock on `path`. Object stores have no locks, so the lock for a URL is in the workspace."""
    return FileLock(f"{path if is_local(path) else home() / 'locks' / fingerprint(str(path))}.lock", timeout)


def fingerprint(content: object) -> str:
    """A short name that depends on JSON `content` alone."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
