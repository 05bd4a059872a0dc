"""Where state lives, and how it is written so that a crash leaves nothing half done."""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from upath import UPath

from ftn_platform.errors import UserError
from ftn_platform.outages import Outage, is_full_disk

RETRY_SECONDS: tuple[float, ...] = (1, 2, 4, 8, 15, 30)

T = TypeVar("T")

_patient_disks: list[Outage] = []


def home() -> Path:
    """The workspace: `FTN_HOME`, else `./ftn-work`."""
    return Path(os.environ.get("FTN_HOME") or "ftn-work").expanduser().absolute()


def locate(location: str | os.PathLike[str] | UPath) -> UPath:
    """A local path or an fsspec URL, in a form that means the same from any working directory.

    The result holds no credentials, so it is safe to show and to record.
    """
    text = str(location).removeprefix("file://")
    if not re.match(r"\w+://", text):
        return UPath(os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111 (Path raises on `~$scan`.)
    if redact(text) != text:
        raise UserError(f"The address of {redact(text)} holds credentials. Put them in the environment or ~/.netrc.")
    try:
        # Other processes write there too, so a remembered listing would be stale.
        path = UPath(text, use_listings_cache=False)
        _ = path.fs
    except (ImportError, ValueError) as error:
        raise UserError(f"Cannot open {text}: {error}") from None
    return path


def is_local(path: UPath) -> bool:
    return not path.protocol


def redact(location: str) -> str:
    """`location` without the parts of a URL that can hold credentials: the user and password, and a web query."""
    # A secret key can hold a slash, and a token can stand alone. Elsewhere, @ is part of an address.
    location = re.sub(r"^(\w+://)[^/:\[]*:(?!:|\d+/)[^@]*@", r"\1", location)
    location = re.sub(r"^((?:https?|hf)://)[^/]*@", r"\1", location, flags=re.IGNORECASE)
    return re.sub(r"^(https?://[^?]*)\?.*?(?=::|$)", r"\1", location, flags=re.IGNORECASE)


def printable(name: str | UPath) -> str:
    """A disk's names need not be UTF-8. The bytes that are not become escapes."""
    return os.fsencode(str(name)).decode(errors="backslashreplace")


@contextmanager
def reaching(location: str | UPath) -> Iterator[None]:
    """Turns whatever a remote store's client raises into a message."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or "://" not in str(location):
            raise
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else str(error).rstrip(".") or repr(error)
        reason = re.sub(r"\w+://\S+", lambda url: redact(url[0]), " ".join(reason.split())[:300])
        raise UserError(f"Cannot use {redact(str(location))}: {reason}. Check the address and credentials.") from None


def retrying(location: str | UPath, action: Callable[[], T]) -> T:
    """The result of `action`, which is tried for about a minute while a remote `location` is failing."""
    with reaching(location):
        for seconds in RETRY_SECONDS if "://" in str(location) else ():
            try:
                return action()
            except (UserError, FileNotFoundError, PermissionError, NotImplementedError):
                raise
            except Exception:  # Each client has its own errors for a lost connection.
                time.sleep(seconds)
        return action()


@contextmanager
def patience(*places: UPath) -> Iterator[None]:
    """Inside, all threads wait for room on a full disk and, if one of `places` is on S3, for S3 to answer.

    It is for long work, at addresses that have answered before. Elsewhere, silence is more often a mistake.
    """
    with ExitStack() as stack:
        _patient_disks.append(Outage("The disk is full"))
        stack.callback(_patient_disks.pop)
        if len(_patient_disks) == 1 and any(place.protocol in ("s3", "s3a") for place in places):
            stack.enter_context(_patient_s3())
        yield


@contextmanager
def _patient_s3() -> Iterator[None]:
    """s3fs has a loop around every request, so this covers listing and moving as well as reading and writing."""
    import s3fs
    from botocore.exceptions import ClientError
    from botocore.exceptions import ConnectionError as Unreachable

    outage, usual = Outage("S3 does not answer"), s3fs.S3FileSystem.retries

    def tries_again(error: Exception) -> bool:
        failing = isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
        return (failing or isinstance(error, Unreachable)) and outage.is_bearable()

    s3fs.set_custom_error_handler(tries_again)
    s3fs.S3FileSystem.retries = 300  # Most are 15 seconds apart.
    try:
        yield
    finally:
        s3fs.set_custom_error_handler(lambda error: False)
        s3fs.S3FileSystem.retries = usual


def write_atomically(path: UPath, content: bytes) -> None:
    """After this call or a crash in it, `path` holds either all of `content` or what it held before."""
    if path.protocol in ("http", "https"):
        raise UserError(f"{path.parent} is a web address, which can only be read. Write to a folder or to s3://.")
    if not is_local(path):
        # An object appears only when its upload is complete.
        retrying(path, lambda: path.fs.pipe_file(path.path, content))
    elif _patient_disks:
        _patient_disks[0].outlast(lambda: write_to_disk(path, content), is_full_disk)
    else:
        write_to_disk(path, content)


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
        raise UserError(f"{path} is damaged, or ftn did not write it.") from None
    check_format(path, found, version)
    return content


def check_format(path: UPath, found: object, version: int) -> None:
    if str(found) != str(version):
        raise UserError(f"{path} has format {found}, and this release reads {version}. Upgrade ftn-platform.")


def lock(path: UPath, timeout: float = -1) -> AbstractContextManager[object]:
    """Makes processes that share a disk take turns at `path`. Object stores have no locks, so the workspace does."""
    return FileLock(f"{path if is_local(path) else home() / 'locks' / fingerprint(str(path))}.lock", timeout)


def fingerprint(content: object) -> str:
    """A short name that depends on JSON `content` alone."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
