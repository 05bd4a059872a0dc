"""Retrying reads and writes, and explaining the ones that still fail."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed
from upath import UPath

from ftn_platform.errors import UserError
from ftn_platform.outages import Outage, is_full_disk
from ftn_platform.storage.addresses import redact

RETRY_SECONDS: tuple[float, ...] = (1, 2, 4, 8, 15, 30)

T = TypeVar("T")

_disk_outages: list[Outage] = []
"""One for each open `waiting_out_outages`."""


@contextmanager
def reaching(location: str | UPath) -> Iterator[None]:
    """Turns any error of a remote store's client into a `UserError`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or "://" not in str(location):
            raise
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else str(error).rstrip(".") or repr(error)
        reason = re.sub(r"\w+://\S+", lambda url: redact(url[0]), " ".join(reason.split())[:300])
        raise UserError(f"Cannot use {redact(str(location))}: {reason}. Check the address and credentials.") from None


def retrying(location: str | UPath, action: Callable[[], T]) -> T:
    """The result of `action`, which is retried for about a minute if `location` is remote."""
    if "://" not in str(location):
        return action()
    with reaching(location):
        return Retrying(
            retry=retry_if_exception(_is_transient),
            wait=wait_chain(*map(wait_fixed, RETRY_SECONDS)),
            stop=stop_after_attempt(len(RETRY_SECONDS) + 1),
            reraise=True,
        )(action)


def _is_transient(error: BaseException) -> bool:
    """Each client has its own errors for a lost connection, so this lists the errors that are not."""
    permanent = (UserError, FileNotFoundError, PermissionError, NotImplementedError)
    return isinstance(error, Exception) and not isinstance(error, permanent)


def retrying_full_disk(action: Callable[[], T]) -> T:
    """The result of `action`. Inside `waiting_out_outages`, it is retried while the disk is full."""
    return _disk_outages[0].retry(action, is_full_disk) if _disk_outages else action()


@contextmanager
def waiting_out_outages(*places: UPath) -> Iterator[None]:
    """Inside, all threads wait for room on a full disk and, if one of `places` is on S3, for S3 to answer.

    Use it for long work at addresses that have answered before. A first failure more often means a wrong address.
    """
    with ExitStack() as stack:
        _disk_outages.append(Outage("The disk is full"))
        stack.callback(_disk_outages.pop)
        if len(_disk_outages) == 1 and any(place.protocol in ("s3", "s3a") for place in places):
            stack.enter_context(_retrying_s3())
        yield


@contextmanager
def _retrying_s3() -> Iterator[None]:
    """Extends s3fs's own retry loop, which covers listing and moving as well as reading and writing."""
    import s3fs
    from botocore.exceptions import ClientError
    from botocore.exceptions import ConnectionError as Unreachable

    outage, usual = Outage("S3 does not answer"), s3fs.S3FileSystem.retries

    def should_retry(error: Exception) -> bool:
        failing = isinstance(error, ClientError) and error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
        return (failing or isinstance(error, Unreachable)) and outage.should_retry()

    s3fs.set_custom_error_handler(should_retry)
    s3fs.S3FileSystem.retries = 300  # Most are 15 seconds apart.
    try:
        yield
    finally:
        s3fs.set_custom_error_handler(lambda error: False)
        s3fs.S3FileSystem.retries = usual
