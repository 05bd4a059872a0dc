"""Reading bytes at an address: a local path, an fsspec URL or a web URL.

The web has its own client, because fsspec's gives up on any transfer after five minutes.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ftn_platform import storage

if TYPE_CHECKING:
    import requests

_BLOCK = 2**24
_TIMEOUT_SECONDS = 30


def is_web(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def read(address: str, start: int = 0, stop: int | None = None) -> bytes:
    """The bytes from `start` to `stop`, or fewer if the file ends first. A failing connection is retried."""
    if is_web(address):
        return storage.retrying(address, lambda: b"".join(_web_blocks(address, start, stop)))
    path = storage.locate(address)
    return storage.retrying(path, lambda: path.fs.cat_file(path.path, start=start or None, end=stop))


def blocks(address: str, start: int) -> Iterator[bytes]:
    """The bytes from `start` on, a block at a time, in one attempt."""
    if is_web(address):
        yield from _web_blocks(address, start, None)
        return
    with storage.locate(address).open("rb") as file:
        file.seek(start)
        yield from iter(lambda: file.read(_BLOCK), b"")


def probe(url: str) -> tuple[int | None, str]:
    """A web file's size, if its server gives it, and a text that changes when the file does."""
    with _get(url, {}) as response:  # A presigned URL is signed for GET, and refuses HEAD.
        size = response.headers.get("Content-Length")
        version = response.headers.get("ETag", "") + response.headers.get("Last-Modified", "")
    return None if size is None else int(size), version or uuid.uuid4().hex


def _web_blocks(url: str, start: int, stop: int | None) -> Iterator[bytes]:
    span = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if start or stop else {}
    with _get(url, span) as response:
        if response.status_code == 416:  # The file ends before `start`.
            return
        position = start if response.status_code == 206 else 0  # Some servers ignore the range.
        for block in response.raw.stream(2**20, decode_content=False):
            yield block[max(start - position, 0) : None if stop is None else stop - position]
            position += len(block)
            if stop is not None and position >= stop:
                return


@contextmanager
def _get(url: str, headers: dict[str, str]) -> Iterator["requests.Response"]:
    """Its errors never quote the URL, as those of requests do."""
    import requests

    try:
        response = requests.get(
            url, headers={"Accept-Encoding": "identity", **headers}, stream=True, timeout=_TIMEOUT_SECONDS
        )
    except requests.RequestException as error:
        kind = ConnectionError if isinstance(error, requests.ConnectionError | requests.Timeout) else PermissionError
        raise kind(f"the request failed ({type(error).__name__})") from None
    with response:
        if not response.ok and (status := response.status_code) != 416:
            kind = ConnectionError if status >= 500 or status in (408, 429) else PermissionError
            raise (FileNotFoundError if status == 404 else kind)(f"the server answered {status} {response.reason}")
        yield response
