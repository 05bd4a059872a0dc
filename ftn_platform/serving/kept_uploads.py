"""The images that a replica keeps for a short time, so that a client need not send one again for each strength."""

import asyncio
import re

from cachetools import TTLCache
from starlette.exceptions import HTTPException

from ftn_platform.errors import UserError

KEY_HEADER = "X-Upload-Key"
KEPT_SECONDS = 60


class KeptUploads:
    """An image is found only by the secret key that its uploader chose. The least recently used go first."""

    def __init__(self, megabytes: float) -> None:
        self._images = TTLCache[str, bytes](megabytes * 1e6, KEPT_SECONDS, getsizeof=len)

    def keep(self, key: str, content: bytes) -> None:
        self._images[_checked(key)] = content
        asyncio.get_running_loop().call_later(KEPT_SECONDS + 1, self._images.expire)  # Even on an idle server.

    def find(self, key: str) -> bytes:
        if (content := self._images.get(_checked(key))) is None:
            raise HTTPException(410, f"This replica keeps no image under that {KEY_HEADER}. Send the image again.")
        return content


def _checked(key: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", key):
        raise UserError(f"{KEY_HEADER} must be 32 random hexadecimal digits, as from `openssl rand -hex 16`.")
    return key
