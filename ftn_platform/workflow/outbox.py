"""Records on their way to the tracker. They wait here while it is away, and training goes on."""

import threading
from collections.abc import Callable
from queue import Queue

_CLOSING_SECONDS = 20


class Outbox:
    """Calls what it is given, in order, in a thread of its own. One call's error stops no other."""

    def __init__(self) -> None:
        self._calls: Queue[Callable[[], None] | None] = Queue()
        self._error: Exception | None = None
        # An executor's thread would keep an interrupted process alive for as long as the outage lasts.
        self._thread = threading.Thread(target=self._deliver, daemon=True)
        self._thread.start()

    def put(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def flush(self) -> None:
        """Waits for every call so far, and raises the first error among them."""
        self._calls.join()
        if self._error:
            raise self._error

    def close(self) -> None:
        """Waits only briefly for what is left."""
        self._calls.put(None)
        self._thread.join(_CLOSING_SECONDS)

    def _deliver(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except Exception as error:
                self._error = self._error or error
            self._calls.task_done()
