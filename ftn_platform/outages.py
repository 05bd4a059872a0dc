"""Waiting for a service or a disk to come back."""

import errno
import logging
import math
import time
from collections.abc import Callable
from typing import TypeVar

from ftn_platform.errors import JobError

PATIENCE_SECONDS = 3600
# A longer time without a failure ends an outage. One attempt, with its client's timeouts, takes less.
_QUIET_SECONDS = 600
_REMINDER_SECONDS = 120
_PAUSE_SECONDS = 2

T = TypeVar("T")

log = logging.getLogger(__name__)


class Outage:
    """The failures of one service. They share one limit, so work that is queued behind them does not wait anew."""

    def __init__(self, trouble: str) -> None:
        self._trouble = trouble
        self.end()

    def end(self) -> None:
        self._first = self._last = self._told = -math.inf

    def is_bearable(self) -> bool:
        """Notes a failure, and says whether to try again."""
        now = time.monotonic()
        if now - self._last > _QUIET_SECONDS:
            self._first = now
        self._last = now
        if now - self._first >= PATIENCE_SECONDS:
            return False
        if now - self._told > _REMINDER_SECONDS:
            self._told = now
            minutes = math.ceil((PATIENCE_SECONDS - (now - self._first)) / 60)
            log.warning("%s. Trying again for up to %d minutes.", self._trouble, minutes)
        return True

    def outlast(self, action: Callable[[], T], passes: Callable[[Exception], bool]) -> T:
        """The result of `action`, which is repeated while it raises an error of a kind that `passes`."""
        while True:
            try:
                result = action()
            except Exception as error:
                if not passes(error):
                    raise
                if not self.is_bearable():
                    raise JobError(f"{self._trouble}. Once that is mended, the same command goes on.") from None
                time.sleep(_PAUSE_SECONDS)
            else:
                self.end()
                return result


def is_full_disk(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
