"""Retrying while a service is down or a disk is full."""

import errno
import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryError, Retrying, retry_if_exception, wait_fixed

from ftn_platform.errors import JobError

TIMEOUT_SECONDS = 3600
# A longer time without a failure ends an outage. One attempt, with its client's timeouts, takes less.
_QUIET_SECONDS = 600
_REMINDER_SECONDS = 120
_PAUSE_SECONDS = 2

T = TypeVar("T")

log = logging.getLogger(__name__)


class Outage:
    """The failures of one service. All calls share one deadline, so queued calls do not each wait an hour."""

    def __init__(self, problem: str) -> None:
        self._problem = problem
        self._first = self._last = self._warned = -math.inf

    def retry(self, action: Callable[[], T], is_transient: Callable[[Exception], bool]) -> T:
        """The result of `action`, which is repeated until the deadline while it raises transient errors."""
        attempts = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, Exception) and is_transient(error)),
            stop=lambda state: not self.should_retry(),
            wait=wait_fixed(_PAUSE_SECONDS),
        )
        try:
            result = attempts(action)
        except RetryError:
            raise JobError(f"{self._problem}. Once that is mended, the same command goes on.") from None
        self._last = self._warned = -math.inf
        return result

    def should_retry(self) -> bool:
        """Records a failure, warns now and then, and returns whether the deadline is still ahead."""
        now = time.monotonic()
        if now - self._last > _QUIET_SECONDS:
            self._first = now
        self._last = now
        if (left := TIMEOUT_SECONDS - (now - self._first)) <= 0:
            return False
        if now - self._warned > _REMINDER_SECONDS:
            self._warned = now
            log.warning("%s. Trying again for up to %d minutes.", self._problem, math.ceil(left / 60))
        return True


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
