"""Ctrl-C and SIGTERM. Both end in a `KeyboardInterrupt`, whose argument is the signal."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A launcher passes on a signal that its workers may have had already.
_ECHO_SECONDS = 1


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Inside, SIGTERM unwinds the stack as Ctrl-C does."""
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        with handling_signals(stop, signal.SIGTERM):
            yield
    except KeyboardInterrupt as interrupt:
        interrupt.args += tuple(received)  # Only now, as Ray raises one of its own in place of ours.
        raise


@contextmanager
def deferring_signals(wanted: bool) -> Iterator[list[int]]:
    """Collects signals, and raises for them at the end. One that the user repeats is raised at once."""
    received: list[int] = []
    first = 0.0

    def note(number: int) -> None:
        nonlocal first
        first = first or time.monotonic()
        if time.monotonic() - first > _ECHO_SECONDS:
            raise KeyboardInterrupt(number)
        received.append(number)

    try:
        with handling_signals(note, *((signal.SIGINT, signal.SIGTERM) if wanted else ())):
            yield received
    except RuntimeError:
        if not received:  # Otherwise the main worker has left, and that is how the others learn of it.
            raise
    if received:
        raise KeyboardInterrupt(received[0])


@contextmanager
def handling_signals(handler: Callable[[int], None], *numbers: int) -> Iterator[None]:
    """Inside, `handler` gets these signals. Outside the main thread Python allows none, so this does nothing."""
    ours = numbers if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda number, frame: handler(number)) for number in ours}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)
