"""Where state lives, and how it is written so that a crash leaves nothing half done."""

import hashlib
import json
import os
import uuid
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from upath import UPath

from ftn_platform.errors import UserError


def home() -> Path:
    """The workspace: `FTN_HOME`, else `./ftn-work`."""
    return Path(os.environ.get("FTN_HOME") or "ftn-work").expanduser().absolute()


def locate(location: str | os.PathLike[str] | UPath) -> UPath:
    """A local path or an fsspec URL, in a form that means the same from any working directory."""
    try:
        path = UPath(location)
        _ = path.fs
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {location}: {error}") from None
    return UPath(Path(str(path)).expanduser().resolve()) if is_local(path) else path


def is_local(path: UPath) -> bool:
    return not path.protocol


def write_atomically(path: UPath, content: bytes) -> None:
    """After this call or a crash in it, `path` holds either all of `content` or what it held before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not is_local(path):
        path.write_bytes(content)  # An object appears only when its upload is complete.
        return
    partial = Path(str(path.parent), f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(str(path))
    finally:
        partial.unlink(missing_ok=True)


def write_document(path: UPath, version: int, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": version, **content}, indent=1).encode())


def read_document(path: UPath, version: int) -> dict[str, Any]:
    """The content of a JSON file that `write_document` wrote in format `version`."""
    try:
        content = json.loads(path.read_bytes())
        found = content.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged, or ftn did not write it.") from None
    check_format(path, found, version)
    return content


def check_format(path: UPath, found: object, version: int) -> None:
    if str(found) != str(version):
        raise UserError(f"{path} has format {found}, and this release reads {version}. Upgrade ftn-platform.")


def lock(path: UPath) -> AbstractContextManager[object]:
    """Makes processes that share a disk take turns at `path`. Object stores have no locks."""
    if not is_local(path):
        return nullcontext()
    return FileLock(f"{path}.lock")


def fingerprint(content: object) -> str:
    """A short name that depends on JSON `content` alone."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
