"""Leases, by which sweeps that share a job train it once.

On a disk, a lease is a file lock. In a bucket it is a chain of small objects, each of which names an owner and is
created only if it is absent. The last one owns the lease. To take over from an owner whose heartbeat has stopped,
a sweep creates the next link, whose name follows from the last one. Of several that try, exactly one succeeds.
"""

import socket
import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Self

from filelock import Timeout
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError

FORMAT = 1
HEARTBEAT_SECONDS = 5.0
# Counting looks compares no clocks, and an outage that stops both sides does not count.
_MISSED_HEARTBEATS = 12
_REFUSED_WRITES = 5

Owner = dict[str, str]


class Leases:
    """One sweep's leases on the folders in `parent`, by their names."""

    def __init__(self, parent: UPath) -> None:
        self._parent = parent
        self._locks: dict[str, ExitStack] = {}
        self._bucket = None if storage.is_local(parent) else _BucketLeases(parent / "claims")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bucket:
            self._bucket.close()
        for lock in self._locks.values():
            lock.close()

    def acquire(self, name: str) -> bool:
        """Whether this sweep has the lease now. It does not wait."""
        with ExitStack() as lock, suppress(Timeout):
            lock.enter_context(storage.lock(self._parent / name, timeout=0))
            if not self._bucket or self._bucket.acquire(name):
                self._locks[name] = lock.pop_all()
                return True
        return False

    def holds(self, name: str) -> bool:
        """False once another sweep has taken it over, as it may if this one was suspended or cut off."""
        return name in self._locks and not (self._bucket and self._bucket.is_lost(name))

    def release(self, name: str) -> None:
        if lock := self._locks.pop(name, None):
            with lock:
                if self._bucket:
                    self._bucket.release(name)


class _BucketLeases:
    def __init__(self, folder: UPath) -> None:
        self._folder, self._id = folder, uuid.uuid4().hex
        # Pods and containers can share a host name and a path, and yet not the disk that holds their file locks.
        with storage.lock(marker := storage.locate(storage.home() / "locks" / "workspace")):
            if not marker.exists():
                storage.write_atomically(marker, self._id.encode())
        self._workspace = storage.fingerprint([socket.gethostname(), str(marker), marker.read_text()])
        self._held: dict[str, Owner] = {}
        self._lost: list[Owner] = []
        self._looks: dict[str, tuple[bytes | None, float, int]] = {}
        """For each other sweep: its heartbeat, when that was last read, and how often it was unchanged."""
        self._refusals = Counter[str]()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)
        self._thread.start()

    def acquire(self, name: str) -> bool:
        with storage.reaching(self._folder):
            links, free = self._chain(name)
            if links and not self._has_expired(links[-1][1]):
                return False
            owner = {"workspace": self._workspace, "pulse": self._id, "attempt": uuid.uuid4().hex}
            try:
                free.fs.pipe_file(free.path, storage.document(FORMAT, owner), mode="create")
            except OSError:
                # Stores differ in how they refuse the loser of a race, so the chain says what happened.
                self._refusals[name] += not free.exists()
                if self._refusals[name] >= _REFUSED_WRITES:
                    raise
            if won := self._owner(name) == owner:
                self._held[name] = owner
            return won

    def is_lost(self, name: str) -> bool:
        return self._held[name] in self._lost

    def release(self, name: str) -> None:
        owner = self._held.pop(name)
        with suppress(UserError), storage.reaching(self._folder):  # A lease that is left behind expires.
            links, _ = self._chain(name)
            for path, _ in links if links and links[-1][1] == owner else ():
                path.unlink(missing_ok=True)

    def close(self) -> None:
        """Waits only briefly, since the bucket may be down."""
        self._closing.set()
        self._thread.join(HEARTBEAT_SECONDS)

    def _renew(self) -> None:
        heartbeat = self._folder / f"pulse-{self._id}"
        while not self._closing.wait(HEARTBEAT_SECONDS):
            with suppress(UserError), storage.reaching(heartbeat):  # The jobs report a storage that fails.
                storage.write_atomically(heartbeat, uuid.uuid4().bytes)
                self._lost = [owner for name, owner in self._held.copy().items() if self._owner(name) != owner]
        for name in list(self._held):
            self.release(name)
        with suppress(UserError), storage.reaching(heartbeat):
            heartbeat.unlink(missing_ok=True)

    def _has_expired(self, owner: Owner) -> bool:
        if owner["workspace"] == self._workspace:  # If it were alive, it would have the file lock that we hold.
            return True
        before, when, missed = self._looks.get(sweep := owner["pulse"], (None, -HEARTBEAT_SECONDS, -1))
        if time.monotonic() - when >= HEARTBEAT_SECONDS:
            heartbeat = _read(self._folder / f"pulse-{sweep}")
            missed = missed + 1 if heartbeat == before else 0
            self._looks[sweep] = heartbeat, time.monotonic(), missed
        return missed >= _MISSED_HEARTBEATS

    def _owner(self, name: str) -> Owner | None:
        links, _ = self._chain(name)
        return links[-1][1] if links else None

    def _chain(self, name: str) -> tuple[list[tuple[UPath, Owner]], UPath]:
        """Each link with its owner, and the place of the next."""
        links, path = [], self._folder / f"{name}.json"
        while content := _read(path):
            links.append((path, owner := storage.parse_document(path, FORMAT, content)))
            path = self._folder / f"{name}.{storage.fingerprint(owner)}.json"
        return links, path


def _read(path: UPath) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.fs.cat_file(path.path)
    return None
