"""The driver's end of the mailbox: events come in, and requests for checkpoints go out."""

import logging
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import ray

from ftn_platform.orchestration.mailbox import Handle
from ftn_platform.orchestration.nodes import draining_nodes
from ftn_platform.training import Checkpointed, Progress
from ftn_platform.workflow import Emit, Event, Failed, Finished, Job
from ftn_platform.workflow.events import Warned

_POLL_SECONDS = 0.5
_PARTING_SECONDS = 60

log = logging.getLogger(__name__)


class Relay:
    def __init__(self, mailbox: Handle, jobs: Sequence[Job], emit: Emit) -> None:
        self._mailbox, self._emit = mailbox, emit
        self._steps = {job.key: job.steps for job in jobs}
        self._training: set[str] = set()
        self._awaited: set[str] = set()
        self._draining: set[str] = set()
        self.ended: set[str] = set()
        """The jobs that have said how they ended."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Relays in the background. On an interruption, the jobs first get time for a checkpoint."""
        stop = threading.Event()

        def relay() -> None:
            stopping = False
            while not stopping:
                stopping = stop.wait(_POLL_SECONDS)
                self._heed_notices()
                for key, content in ray.get(self._mailbox.collect.remote()):
                    self._pass_on(key, Warned(content) if isinstance(content, str) else pickle.loads(content))

        with ThreadPoolExecutor(1) as executor:
            relayed = executor.submit(relay)
            try:
                yield
            except KeyboardInterrupt:
                self._await_checkpoints()
                raise
            finally:
                stop.set()
            relayed.result()

    def _pass_on(self, key: str, event: Event) -> None:
        if key in self.ended:  # Each of a job's workers may report one failure.
            return
        if isinstance(event, Progress):
            self._training.add(key)
        if isinstance(event, Finished | Failed):
            self.ended.add(key)
        if key in self.ended or (isinstance(event, Checkpointed) and event.step == self._steps[key]):
            self._training.discard(key)
        self._emit(key, event)
        if key in self.ended or isinstance(event, Checkpointed):
            self._awaited.discard(key)

    def _heed_notices(self) -> None:
        """All jobs are asked, as nodes tend to be reclaimed together and a checkpoint costs little."""
        before, self._draining = self._draining, draining_nodes()
        if self._draining - before:
            log.warning("A node is about to go, so the running jobs write checkpoints.")
            self._mailbox.request_checkpoints.remote()

    def _await_checkpoints(self) -> None:
        self._awaited = self._training.copy()
        if self._awaited:
            log.warning("Stopping once the running jobs have written checkpoints. Ctrl-C stops at once.")
        self._mailbox.request_checkpoints.remote()
        deadline = time.monotonic() + _PARTING_SECONDS
        while self._awaited & self._training and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
