"""Fingerprints of the source code of this package and of its plug-ins."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ftn_platform import storage

PACKAGE = Path(__file__).parent


def code_version() -> str:
    """A fingerprint of this package's source, which also tells an edited checkout from a release."""
    return _source_fingerprint("ftn_platform")


def plugin_versions(parts: Iterable[object]) -> dict[str, str]:
    """A source fingerprint for each other package that defines one of these tasks, networks or methods."""
    packages = {type(part).__module__.partition(".")[0] for part in parts} - {"ftn_platform"}
    return {name: _source_fingerprint(name) for name in sorted(packages)}


@cache
def _source_fingerprint(package: str) -> str:
    """Cached, since a process keeps running the code that it imported."""
    module = sys.modules[package]
    files = [path for folder in getattr(module, "__path__", ()) for path in sorted(Path(folder).rglob("*.py"))]
    sources = map(Path.read_bytes, files or [Path(str(module.__file__))])
    return storage.fingerprint([hashlib.sha256(source).hexdigest() for source in sources])
