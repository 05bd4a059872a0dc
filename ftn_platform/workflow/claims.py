"""Making sweeps take turns at the jobs they share, also when all they share is a bucket.

A bucket has no locks. There, a claim is a small object that names its owner, and is made only if it is absent.
The owner shows that it lives by rewriting a pulse. No clocks are compared.
"""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from filelock import Timeout
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError

FORMAT = 1
PULSE_SECONDS = 5.0
# Looks at a pulse, and not seconds, so that an outage which stops both sides does not count.
_MISSED_PULSES = 12

log = logging.getLogger(__name__)


@contextmanager
def claim(folders: Collection[UPath]) -> Iterator[None]:
    """Waits until no other sweep works in any of `folders`, which have one parent."""
    ordered = sorted(folders, key=str)  # One order prevents deadlock.
    with ExitStack() as held:
        for folder in ordered:
            try:
                held.enter_context(storage.lock(folder, timeout=0))
            except Timeout:
                _say_waiting(folder)
                held.enter_context(storage.lock(folder))
        if ordered and not storage.is_local(ordered[0]):
            held.enter_context(_claim_objects(ordered))
        yield


@contextmanager
def _claim_objects(folders: list[UPath]) -> Iterator[None]:
    claims = folders[0].parent / "claims"
    owner = {"workspace": storage.fingerprint([socket.gethostname(), str(storage.home())]), "pulse": uuid.uuid4().hex}
    pulse, done, taken = claims / f"pulse-{owner['pulse']}", threading.Event(), list[UPath]()

    def beat() -> None:
        while not done.wait(PULSE_SECONDS):
            with suppress(UserError):  # The jobs report a storage that fails.
                storage.write_atomically(pulse, uuid.uuid4().bytes)
        for path in [*taken, pulse]:
            with suppress(UserError), storage.reaching(path):
                if path == pulse or _owner(path) == owner:
                    path.unlink(missing_ok=True)

    beating = threading.Thread(target=beat, daemon=True)
    beating.start()
    dead: set[str] = set()
    try:
        for folder in folders:
            taken.append(claims / f"{folder.name}.json")
            with storage.reaching(folder):
                _take(taken[-1], owner, folder, dead)
        yield
    finally:
        done.set()
        beating.join(PULSE_SECONDS)  # A claim that is left behind expires.


def _take(path: UPath, owner: dict[str, str], folder: UPath, dead: set[str]) -> None:
    """`dead` gathers the pulses that have stopped, so that each is waited for once."""
    seen, missed = None, 0
    while (holder := _owner(path)) != owner:
        if holder is None:
            with suppress(FileExistsError):
                path.fs.pipe_file(path.path, storage.document(FORMAT, owner), mode="create")
            continue
        pulse = path.parent / f"pulse-{holder['pulse']}"
        # A holder in this workspace would still have the file lock that we hold.
        if holder["workspace"] == owner["workspace"] or missed >= _MISSED_PULSES:
            dead.add(holder["pulse"])
        if holder["pulse"] in dead:
            path.unlink(missing_ok=True)
            pulse.unlink(missing_ok=True)
            missed = 0
            continue
        if seen is None:
            _say_waiting(folder, " If it has died, this takes a minute.")
        before, seen = seen, (holder, _read(pulse))
        missed = missed + 1 if seen == before else 0
        time.sleep(PULSE_SECONDS)


def _owner(path: UPath) -> dict[str, str] | None:
    content = _read(path)
    return None if content is None else storage.parse_document(path, FORMAT, content)


def _read(path: UPath) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _say_waiting(folder: UPath, outlook: str = "") -> None:
    log.info("Waiting for another sweep, which is training %s.%s", folder, outlook)
