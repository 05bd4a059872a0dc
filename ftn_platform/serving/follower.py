"""Keeping to the version that an alias names."""

import logging
import threading
from concurrent.futures import Executor

from ftn_platform.serving.model import Model

_PATIENCE_AFTER_FAILURE = 5

log = logging.getLogger(__name__)


class Follower:
    """`current` is always a warmed model. Only the first load can fail; after it, trouble leaves the old one."""

    def __init__(self, address: str, worker: Executor) -> None:
        """Models are warmed by the `worker` that will run them, as kernels are cached for each thread."""
        self.alias = address if address.startswith("models:") and "@" in address else None
        self.problem: str | None = None
        """Why the last look at the alias failed."""
        self._worker = worker
        self.current = self._prepare(address)

    def follow(self, seconds: float, stop: threading.Event) -> None:
        while self.alias and not stop.wait(seconds * (_PATIENCE_AFTER_FAILURE if self.problem else 1)):
            self.refresh(self.alias)

    def refresh(self, alias: str) -> None:
        from ftn_platform.tracking import find_version

        try:
            version = find_version(alias)
            if str(version.number) != self.current.version:
                self.current = self._prepare(version.address)
                log.info("Now serving %s.", version.address)
            self.problem = None
        except Exception as error:  # Whatever is wrong with the registry or the new version, the old one works.
            if self.problem is None:
                log.warning("Cannot follow %s, so version %s stays. %s", alias, self.current.version, error)
            self.problem = str(error) or repr(error)

    def _prepare(self, address: str) -> Model:
        model = Model.load(address)
        self._worker.submit(model.warm).result()
        return model
