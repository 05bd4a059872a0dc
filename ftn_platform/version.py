"""Which code is running."""

from functools import cache
from pathlib import Path

from ftn_platform import storage

PACKAGE = Path(__file__).parent


@cache
def code_version() -> str:
    """A fingerprint of the source, which also tells an edited checkout from a release."""
    return storage.fingerprint([path.read_text("utf-8") for path in sorted(PACKAGE.rglob("*.py"))])
