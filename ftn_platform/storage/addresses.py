"""Local paths and URLs, in forms that are safe to show and to pass to other processes."""

import os
import re
from pathlib import Path

from upath import UPath

from ftn_platform.errors import UserError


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
