"""When checkpoints are written. It happens in the background, so training goes on while storage is away."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Self

from torch import Tensor
from upath import UPath

from ftn_platform.training.checkpoints import Checkpoints

# A write that takes longer has stalled, and is no longer waited for.
_STALL_SECONDS = 20

_request = threading.Event()


def request_checkpoint() -> None:
    """Makes the training in this process store its next step. Any thread may call it."""
    _request.set()


class Saver:
    """Without `checkpoints` it does nothing. Nor does it when `snapshot` gives None.

    `stored` is called with each finished checkpoint and its step, in the thread that trains.
    """

    def __init__(
        self,
        checkpoints: Checkpoints | None,
        seconds: float,
        snapshot: Callable[[], dict[str, Tensor] | None],
        stored: Callable[[UPath, int], None],
    ) -> None:
        self._checkpoints, self._seconds, self._snapshot, self._stored = checkpoints, seconds, snapshot, stored
        self._writing: Future[tuple[UPath, int]] | None = None
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._wait_unless_stalled()

    def save_if_due(self, step: int) -> None:
        due = _request.is_set() or time.monotonic() - self._started >= self._seconds
        if due:
            self._wait_unless_stalled()
        if self._writing and self._writing.done():
            self._collect()
        if due and not self._writing:
            self._start(step)

    def save_now(self, step: int) -> None:
        """Returns once the checkpoint is stored."""
        self._collect()
        self._start(step)
        self._collect()

    def _wait_unless_stalled(self) -> None:
        if self._writing:
            wait([self._writing], max(self._started + _STALL_SECONDS - time.monotonic(), 0))

    def _collect(self) -> None:
        if self._writing:
            result, self._writing = self._writing.result(), None
            self._stored(*result)

    def _start(self, step: int) -> None:
        _request.clear()
        self._started = time.monotonic()
        if not (checkpoints := self._checkpoints) or not (live := self._snapshot()):
            return
        state = {name: tensor.detach().to("cpu", copy=True) for name, tensor in live.items()}
        writing = self._writing = Future()

        def write() -> None:
            try:
                writing.set_result((checkpoints.save(step, state), step))
            except Exception as error:
                writing.set_exception(error)

        # An executor's thread would keep an interrupted process alive for as long as the outage lasts.
        threading.Thread(target=write, daemon=True).start()
